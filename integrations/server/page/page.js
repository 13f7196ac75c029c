const byId = (id) => document.getElementById(id);
const percent = (share) => `${Math.round(100 * share)}%`;

const SUMMARIES = {
  reliable: "Not flagged",
  transient: "Flagged: the model is guessing",
  contradicted: "Flagged: a source says otherwise",
  unsupported: "Flagged: the sources do not say this",
  stubborn: "Flagged: the model would say it again",
  abstained: "Not scored: the answer abstains",
  no_claims: "Not scored: the answer makes no claim",
  error: "Not checked",
};

async function call(path, body) {
  const headers = { "Content-Type": "application/json" };
  if (byId("key").value) headers.Authorization = `Bearer ${byId("key").value}`;
  const response = await fetch(path, { method: body ? "POST" : "GET", headers, body: JSON.stringify(body) });
  const reply = await response.json();
  if (response.status === 401) {
    byId("key-field").hidden = false;
    throw new Error("This server needs its API key.");
  }
  if (!response.ok) throw new Error(reply.error.message);
  return reply;
}

async function verdictFor(question, answer) {
  if (answer.trim()) return (await call("v1/check", { prompt: question, answer })).epgs_guard;
  const model = (await call("v1/models")).data[0].id;
  const messages = [{ role: "user", content: question }];
  return (await call("v1/chat/completions", { model, messages })).epgs_guard;
}

function highlighted(verdict) {
  // Offsets count code points, and JavaScript's own indices do not.
  const characters = Array.from(verdict.answer);
  const nodes = [];
  let done = 0;
  for (const span of verdict.spans) {
    const node = document.createElement(span.flagged ? "mark" : "span");
    node.textContent = span.text;
    node.title = `risk ${percent(span.risk)}`;
    nodes.push(characters.slice(done, span.start).join(""), node);
    done = span.end;
  }
  return [...nodes, characters.slice(done).join("")];
}

function show(verdict) {
  const { risk, calibration } = verdict;
  byId("summary").textContent = SUMMARIES[verdict.kind] + (risk === null ? "." : `. Risk ${percent(risk)}.`);
  Object.assign(byId("meter"), {
    hidden: risk === null, value: risk ?? 0, optimum: 0, low: calibration?.threshold ?? 0,
  });
  byId("text").replaceChildren(...highlighted(verdict));
  byId("calibration").textContent = calibration
    ? `Calibration: ${calibration.name} (${calibration.source}). It flags a risk above ${percent(calibration.threshold)}.`
    : verdict.error;
  Object.assign(byId("result"), { className: verdict.flagged ? "flagged" : verdict.kind, hidden: false });
}

byId("form").addEventListener("submit", async (event) => {
  event.preventDefault();
  byId("result").hidden = byId("submit").disabled = true;
  byId("status").textContent = "Working…";
  try {
    show(await verdictFor(byId("question").value, byId("answer").value));
    byId("status").textContent = "";
  } catch (error) {
    byId("status").textContent = `Not checked. ${error.message}`;
  }
  byId("submit").disabled = false;
});
