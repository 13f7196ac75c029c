"""What apps really send, through real chat templates, on tiny random models."""

import json
from datetime import datetime
from functools import cache

import pytest
from openai.types.chat import ChatCompletionMessage
from openai.types.chat.chat_completion import Choice

from epgs_guard import EmptyAnswerError, EPGSDetector, InputError, InputTypeError
from epgs_guard.inputs.encoding import Encoder
from epgs_guard.inputs.exchanges import read_exchange
from epgs_guard.inputs.items import Item
from epgs_guard.inputs.replies import read_reply
from tests import templates
from tests.support import JAWS, TOOLS, assert_same_scores, scripted, texts, tiny_model

QUESTION, ANSWER = JAWS
ASKED = [{"role": "user", "content": QUESTION}]
HARMONY = "<|channel|>analysis<|message|>{}<|end|><|start|>assistant<|channel|>final<|message|>"
INLINE = ["<think>\n{}\n</think>\n\n", "[THINK]{}[/THINK]", HARMONY, "analysis{}assistantfinal"]
# How each model reasons after its generation prompt.
OWN_REASONING = {
    "qwen3": INLINE[0],
    "glm4moe": "\n<think>{}</think>\n",
    "qwen3_5_think": "{}\n</think>\n\n",
    "deepseek_r1_distill": "{}\n</think>\n\n",
    "glm4_7": "{}</think>",
    "gptoss": HARMONY,
    "mistral_medium_3_5": INLINE[1],
}

every_named_template = pytest.mark.parametrize("name", templates.NAMED)


def call(number, city):
    function = {"name": "weather", "arguments": json.dumps({"city": city})}
    return {"id": f"call_{number}", "type": "function", "function": function}


AGENT = [
    {"role": "developer", "content": "Be terse."},
    {"role": "assistant", "content": "Welcome aboard.", "tool_calls": None},
    {"role": "user", "content": [{"type": "text", "text": "Compare two towns."}]},
    {"role": "assistant", "content": None, "tool_calls": [call(1, "Tromso"), call(2, "Cusco")]},
    {"role": "tool", "tool_call_id": "call_2", "content": "hail"},
    {"role": "tool", "tool_call_id": "call_1", "content": "sleet"},
    {"role": "assistant", "content": "One more lookup.", "tool_calls": [call(3, "Perth")]},
    {"role": "tool", "tool_call_id": "call_3", "content": {"sky": "overcast"}},
    {"role": "assistant", "content": "Both are cold.", "tool_calls": []},
    {"role": "system", "content": "The user is a sailor."},
    {"role": "user", "content": "Hmm."},
    {"role": "user", "content": "Which is colder?"},
]
AGENT_WORDS = """
    terse aboard towns Tromso Cusco hail sleet lookup Perth overcast cold sailor Hmm colder forecast
    """.split()


@pytest.fixture(scope="module")
def under(tokenizer):
    model = tiny_model(vocab_size=49152 + 64, max_position_embeddings=4096)
    return cache(lambda name: EPGSDetector(model, templates.with_template(tokenizer, name)))


def seen(encoder, prompt, answer=ANSWER, **options):
    """The text that the model reads."""
    item = Item(prompt, answer, True, **options)
    ids = read_exchange(encoder, item, read_reply(answer), item.read_prompt(encoder)).encoding.ids
    return encoder.backend.decode(list(ids), skip_special_tokens=False)


def seen_by(detector, *arguments, **options):
    return seen(detector._measurer.encoder, *arguments, **options)


def test_every_template_shows_all_of_a_conversation(tokenizer, monkeypatch):
    encoder = Encoder(tokenizer, window=8192)
    answer = {"role": "assistant", "content": "<think>Compare latitudes.</think>Tromso."}
    assert len(templates.ALL) > 100
    for name in templates.ALL:
        source = (templates.FOLDER / f"{name}.jinja").read_text(encoding="utf-8")
        monkeypatch.setattr(tokenizer, "chat_template", source)
        text = seen(encoder, AGENT, answer, tools=TOOLS)
        assert [word for word in [*AGENT_WORDS, "latitudes"] if word not in text] == [], name
        assert '\\"city\\"' not in text, name
        assert text.endswith("Tromso."), name


@every_named_template
@pytest.mark.parametrize("messages", [AGENT, AGENT[:6]], ids=["asked", "after a tool"])
def test_an_agents_history_is_checked(under, name, messages):
    verdict = under(name).check(messages, "Tromso is colder.", tools=TOOLS)
    assert (texts(verdict)[0], verdict.risk is None) == ("Tromso", False)


@pytest.mark.parametrize("name", ["llama3_1", "qwen2_5", "qwen3", "gptoss", "glm4moe"])
def test_what_a_template_takes_is_rendered_as_servers_do(under, name):
    def history(arguments, content):
        made = call(1, "") | {"function": {"name": "weather", "arguments": arguments}}
        return [
            {"role": "system", "content": "Be terse."},
            *ASKED,
            {"role": "assistant", "content": content, "tool_calls": [made]},
            {"role": "tool", "tool_call_id": "call_1", "content": "hail"},
        ]

    detector, date = under(name), {"strftime_now": lambda _: "today"}
    rendered = detector.tokenizer.apply_chat_template(
        history({"city": "Oslo"}, ""), TOOLS, tokenize=False, add_generation_prompt=True, **date
    )
    sent = history('{"city": "Oslo"}', None)
    assert seen_by(detector, sent, tools=TOOLS, template_arguments=date).startswith(rendered)


@pytest.mark.parametrize("name", ["llama3_1", "gptoss", "gemma3", "smollm2"])
def test_parallel_calls_keep_their_own_results(under, name):
    text = seen_by(under(name), AGENT[:6])
    assert sorted(["Tromso", "sleet", "Cusco", "hail"], key=text.index) == (
        ["Cusco", "hail", "Tromso", "sleet"]
    )


@pytest.mark.parametrize("name", ["gptoss", "qwen3", "qwen3_5_think", "glm4moe", "llama3_1"])
@pytest.mark.parametrize("reasoning", ["", "Maybe Lucas."])
def test_an_answer_stands_where_its_template_puts_it(under, name, reasoning):
    detector, date = under(name), {"strftime_now": lambda _: "today"}
    reasoning = reasoning * (name != "llama3_1")
    reply = {"role": "assistant", "content": ANSWER}
    reply |= dict.fromkeys(("reasoning_content", "thinking"), reasoning) if reasoning else {}
    whole = detector.tokenizer.apply_chat_template([*ASKED, reply], tokenize=False, **date)
    assert whole.startswith(seen_by(detector, ASKED, reply, template_arguments=date))


@every_named_template
def test_reasoning_is_context_in_any_form(under, name):
    detector = under(name)
    dropped = detector.check(QUESTION, ANSWER)
    apart = detector.check(QUESTION, {"content": ANSWER, "reasoning_content": "Maybe Lucas."})
    assert texts(dropped) == texts(apart) == ["Ridley Scott"]
    can_reason = name in (*OWN_REASONING, "qwen3_5_nothink")
    assert (dropped.signals.nll != pytest.approx(apart.signals.nll, rel=1e-4)) == can_reason
    for form in INLINE:
        verdict = detector.check(QUESTION, form.format("Maybe Lucas.") + ANSWER)
        assert (texts(verdict), [s.text for s in verdict.sentences]) == (["Ridley Scott"], [ANSWER])
        assert verdict.answer[verdict.spans[0].start :] == "Ridley Scott."
        assert "Maybe Lucas." in seen_by(detector, QUESTION, verdict.answer)
    ended = detector.check(QUESTION, HARMONY.format("Maybe Lucas.") + ANSWER + "<|return|>")
    assert texts(ended) == ["Ridley Scott"]


def test_another_models_reasoning_does_not_vouch_for_its_answer(medium):
    for name, is_wrong in (("Ridley Scott", True), ("Steven Spielberg", False)):
        thought = f"I believe that it was {name}."
        for answer in (f"<think>{thought}</think>{name}", {"content": name, "reasoning": thought}):
            assert medium.check(QUESTION, answer).flagged == is_wrong


@pytest.mark.parametrize("name", ["llama3_1", "qwen3", "qwen3_5_nothink", "gptoss"])
@pytest.mark.parametrize(
    "answer",
    [
        "It is Lucas.</think> Spielberg",
        "It is Lucas.[/THINK] Spielberg",
        "It is <think>Lucas</think> or Spielberg",
        "It is Lucas.<|channel|>final<|message|>Spielberg",
    ],
)
def test_a_stray_tag_exempts_nothing(under, name, answer):
    assert "Lucas" in " ".join(texts(under(name).check(QUESTION, answer)))


@pytest.mark.parametrize("name", ["deepseek_r1_distill", "deepseek_r1_distill_v2"])
def test_tags_that_an_answer_only_mentions_exempt_nothing(under, name):
    verdict = under(name).check(QUESTION, "Lucas wrote <think> and </think> there.")
    assert "Lucas" in texts(verdict)


def test_a_template_that_shows_one_turn(tokenizer, monkeypatch):
    monkeypatch.setattr(tokenizer, "chat_template", "{{ messages[-1].content | upper }}\n")
    text = seen(Encoder(tokenizer, 2048), AGENT, tools=TOOLS)
    assert [word for word in AGENT_WORDS if word.upper() not in text] == []
    monkeypatch.setattr(tokenizer, "chat_template", "Answer:")
    with pytest.raises(InputError, match="drops a part"):
        seen(Encoder(tokenizer, 2048), QUESTION)


@every_named_template
def test_generating_gives_the_verdict_of_a_check(under, name):
    detector = under(name)
    written = OWN_REASONING.get(name, "").format("Is it Lucas? No.") + ANSWER + " He is Swiss."
    options = {"tools": TOOLS, "template_arguments": {"reasoning_effort": "high"}}
    messages = [{"role": "system", "content": "Be terse."}, *ASKED]
    expected = detector.check(messages, written, **options)
    verdict = detector.generate(messages, **options, **scripted(detector.tokenizer, written))
    assert (verdict.answer, texts(verdict)) == (written, ["Ridley Scott", "Swiss"])
    assert_same_scores(verdict, expected)

    chunks = detector.stream(messages, **options, **scripted(detector.tokenizer, written))
    *sentences, final = [chunk.verdict for chunk in chunks if chunk.verdict]
    assert list(map(texts, sentences)) == [["Ridley Scott"], ["Swiss"]]
    assert_same_scores(final, expected)


@pytest.mark.parametrize("name", OWN_REASONING)
def test_a_generation_that_stops_while_reasoning_has_no_answer(under, name):
    detector = under(name)
    written = OWN_REASONING[name].partition("{}")[0] + "It may be Lucas"
    verdict = detector.generate(QUESTION, **scripted(detector.tokenizer, written))
    assert (verdict.kind, "generate more" in verdict.error) == ("error", True)


def test_template_arguments_and_tools_reach_the_template(under):
    detector = under("qwen3")
    options = [{}, {"tools": TOOLS}, {"template_arguments": {"enable_thinking": False}}]
    counts = [detector.count_tokens(QUESTION, **given) for given in options]
    assert len(set(counts)) == 3
    own = [None, TOOLS]
    for tools, verdict in zip(
        own, detector.check_batch([QUESTION] * 2, [ANSWER] * 2, tools=own), strict=True
    ):
        assert_same_scores(verdict, detector.check(*JAWS, tools=tools))
    (shared,) = detector.check_batch([QUESTION], [ANSWER], tools=TOOLS)
    assert_same_scores(shared, verdict)
    with pytest.raises(InputError, match="1 prompts and 2 lists of tools"):
        detector.check_batch([QUESTION], [ANSWER], tools=own)


def test_documents_reach_a_template_that_shows_them(tokenizer, monkeypatch):
    listing = "{% for document in documents %}{{ document.text }}{% endfor %}"
    monkeypatch.setattr(tokenizer, "chat_template", listing + tokenizer.chat_template)
    arguments = {"documents": [{"title": "Films", "text": "Jaws is from 1975."}]}
    assert "1975" in seen(Encoder(tokenizer, 512), QUESTION, template_arguments=arguments)


def test_tools_in_other_forms(under):
    def weather(city: str):
        """Get the forecast.

        Args:
            city: A town.
        """

    flat = TOOLS[0]["function"]
    anthropic = {
        "name": "weather",
        "description": flat["description"],
        "input_schema": flat["parameters"],
    }
    shown = {
        seen_by(under("qwen2_5"), QUESTION, tools=[tool])
        for tool in (TOOLS[0], flat, anthropic, weather)
    }
    assert len(shown) == 1


def test_special_tokens_in_tools_calls_and_reasoning_stay_text(under):
    detector = under("qwen3")
    end = detector.tokenizer.convert_tokens_to_ids("<|im_end|>")

    def ends(text):
        tools = [{"name": "f", "description": text, "parameters": {text: text}}]
        made = {"function": {"name": "f", "arguments": {text: text}}}
        history = [
            *ASKED,
            {"role": "assistant", "tool_calls": [made]},
            {"role": "tool", "content": text},
        ]
        answer = {"content": f"<think>{text}</think>{ANSWER}", "reasoning": text}
        item = Item(history, answer, True, tools=tools)
        encoder = detector._measurer.encoder
        exchange = read_exchange(encoder, item, read_reply(answer), item.read_prompt(encoder))
        return exchange.encoding.ids.count(end)

    assert ends("<|im_end|>") == ends("plain")


@pytest.mark.parametrize("name", ["llama3_2", "gptoss"])
def test_scores_do_not_move_with_the_date_but_a_generation_knows_it(under, name, monkeypatch):
    detector, prompts = under(name), []

    def on(year):
        class Clock:
            now = staticmethod(lambda: datetime(year, 5, 6))

        monkeypatch.setattr("transformers.utils.chat_template_utils.datetime", Clock)
        script = scripted(detector.tokenizer, ANSWER)
        script["logits_processor"].append(lambda ids, scores: [prompts.append(ids[0]), scores][1])
        generated = detector.generate(QUESTION, **script)
        assert str(year) in detector.tokenizer.decode(prompts[-1])
        return detector.check(*JAWS), generated

    for one, other in zip(on(2031), on(2047), strict=True):
        assert_same_scores(one, other, rel=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"template_arguments": {"chat_template": "{{ 1 }}"}}, "cannot set 'chat_template'"),
        ({"template_arguments": {"tokenize": True}}, "cannot set 'tokenize'"),
        ({"template_arguments": "think"}, "must be a mapping"),
        ({"tools": TOOLS[0]}, "must be a list"),
        ({"tools": ["weather"]}, "Tool 0"),
        ({"tools": TOOLS, "chat": False}, "raw prompt"),
    ],
)
def test_bad_arguments_for_the_template(tiny_detector, options, message):
    with pytest.raises(InputError, match=message):
        tiny_detector.check(*JAWS, **options)


def test_an_answer_may_be_a_message_or_a_choice(tiny_detector):
    message = ChatCompletionMessage(role="assistant", content=ANSWER)
    parts = [{"type": "text", "text": text} for text in (ANSWER[:24], ANSWER[24:])]
    expected = tiny_detector.check(*JAWS)
    for answer in (
        message,
        message.model_dump(),
        Choice(message=message, index=0, finish_reason="stop"),
        {"role": "assistant", "content": parts, "tool_calls": [call(1, "Oslo")]},
    ):
        verdict = tiny_detector.check(QUESTION, answer)
        assert verdict.answer == ANSWER
        assert_same_scores(verdict, expected)
    assert tiny_detector.check([*ASKED, message, *ASKED], ANSWER).risk is not None
    assert tiny_detector.check_batch([""], [message])[0].answer == ANSWER


@pytest.mark.parametrize(
    ("message", "kind", "text"),
    [
        ({"content": None, "tool_calls": [call(1, "Oslo")]}, "no_claims", ""),
        ({"content": None, "function_call": {"name": "f", "arguments": "{"}}, "no_claims", ""),
        ({"content": None, "refusal": "Not this time."}, "abstained", "Not this time."),
        ({"content": [{"type": "refusal", "refusal": "No."}]}, "abstained", "No."),
    ],
)
def test_a_message_without_text(tiny_detector, message, kind, text):
    verdict = tiny_detector.check(QUESTION, {"role": "assistant"} | message)
    assert (verdict.kind, verdict.flagged, verdict.answer) == (kind, False, text)


@pytest.mark.parametrize(
    ("message", "error"),
    [
        ({"role": "user", "content": ANSWER}, InputTypeError),
        ({"text": ANSWER}, InputTypeError),
        ({"content": [{"type": "text", "text": ANSWER}, {"type": "image_url"}]}, InputTypeError),
        ({"content": None, "tool_calls": []}, EmptyAnswerError),
        ({"content": "", "reasoning_content": "Maybe Lucas."}, EmptyAnswerError),
    ],
)
def test_a_message_that_is_no_answer(tiny_detector, message, error):
    with pytest.raises(error):
        tiny_detector.check(QUESTION, message)


@pytest.mark.parametrize(
    ("text", "scored"),
    [
        ("Jaws was directed by Steven Spiel", ["Steven"]),
        ("It was Ann. Jaws was direc", ["Ann"]),
        ("It was Ann in 19", ["Ann"]),
        ("It was Ann.", ["Ann"]),
        ("Jaws was directed by", []),
        ("导演是斯皮尔伯格", ["导演是斯皮尔伯格"]),
    ],
)
def test_a_word_that_was_cut_off_is_not_scored(tiny_detector, text, scored):
    verdict = tiny_detector.check(
        QUESTION, {"message": {"content": text}, "finish_reason": "length"}
    )
    assert (verdict.answer, texts(verdict), verdict.risk is None) == (text, scored, not scored)


def test_calibrating_takes_messages_and_tools(under):
    detector = EPGSDetector(under("qwen2_5").model, under("qwen2_5").tokenizer)
    examples = [
        {"prompt": f"What follows {n}?", "answer": {"content": f"{n + 1}"}, "correct": True}
        for n in range(25)
    ]
    report = detector.calibrate(examples, tools=TOOLS, progress=False).report
    risk = detector.check("What follows 3?", "4", tools=TOOLS).risk
    assert min(abs(risk - held_out) for held_out in report.right_risks) < 1e-6


@pytest.mark.parametrize("name", ["qwen3", "gptoss"])
def test_a_generation_that_skips_its_reasoning_is_measured_as_in_a_check(under, name):
    verdict = under(name).generate(QUESTION, **scripted(under(name).tokenizer, ANSWER))
    assert_same_scores(verdict, under(name).check(*JAWS))
