"""Each interface gives the verdict that `check` gives with the same sources."""

import json

import numpy as np
import pandas as pd
import pytest
from epgs_guard.integrations.langchain import EPGSCallback, guard
from epgs_guard.integrations.ray import CheckActor
from langchain.agents import create_agent
from langchain_core.documents import Document
from langchain_core.messages import AIMessage
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import create_retriever_tool, tool

from epgs_guard import Calibration, EPGSDetector, Verdict
from tests.serving import client_for, post_check, serving
from tests.support import HARBOR, assert_same_scores, run_command
from tests.test_langchain import replying, verdict_of

QUESTION, ANSWER = "Are monthly plans refundable?", "Yes, monthly plans are refundable."
SOURCES = ["Our office is in Leeds, by the river.", HARBOR]
ROW = {"prompt": QUESTION, "answer": ANSWER}


@pytest.fixture(scope="module")
def bare(tiny_detector):
    return EPGSDetector(tiny_detector.model, tiny_detector.tokenizer, verifier=None)


@pytest.fixture(scope="module")
def expected(bare):
    return bare.check(QUESTION, ANSWER, sources=SOURCES)


@pytest.fixture
def command(model_folder):
    options = ["--model", model_folder, "--dtype", "float32", "--verifier", "none"]
    return lambda *arguments: run_command(*arguments, *options)


def test_check_takes_texts_and_files(command, expected, tmp_path):
    (path := tmp_path / "policy.txt").write_text(HARBOR, encoding="utf-8-sig")
    result = command(
        "check", *ROW.values(), "--source", SOURCES[0], "--source-file", path, "--json"
    )
    assert_same_scores(Verdict.model_validate_json(result.stdout), expected)
    assert "Cannot read" in command("check", *ROW.values(), "--source-file", tmp_path).stderr


@pytest.mark.parametrize("form", ["jsonl", "csv", "parquet"])
def test_scan_reads_a_column_of_sources(command, bare, expected, tmp_path, form):
    cells = [SOURCES, None, ["https://example.com/refunds", "Refund policy.pdf"]]
    rows, path = pd.DataFrame([ROW | {"Sources": cell} for cell in cells]), tmp_path / f"log.{form}"
    if form == "jsonl":
        rows.to_json(path, orient="records", lines=True)
    else:
        getattr(rows, f"to_{form}")(path, index=False)
    assert command("scan", path).exit_code == 0
    lines = (tmp_path / "log.checked.jsonl").read_text().splitlines()
    sourced, *others = (Verdict(**json.loads(line)["epgs_guard"]) for line in lines)
    assert_same_scores(sourced, expected)
    for verdict in others:
        assert_same_scores(verdict, bare.check(QUESTION, ANSWER))
    misnamed = command("scan", path, "--sources-column", "context", "--overwrite")
    assert "no 'context'" in misnamed.stderr


def test_calibrate_reads_a_named_column(command, tmp_path):
    rows = [ROW | {"context": f"Plan {n} costs ${n}.", "correct": True} for n in range(30)]
    pd.DataFrame(rows).to_csv(path := tmp_path / "rows.csv", index=False)
    assert "with sources" in command("calibrate", path, "--sources-column", "context").stdout
    assert Calibration.load(tmp_path / "rows.calibration.json").with_sources


def test_rays_actor_reads_a_column_of_sources(model_folder, expected):
    actor = CheckActor(model_folder, dtype="float32", verifier=None)
    batch = {name: np.array([value]) for name, value in (ROW | {"sources": SOURCES}).items()}
    assert_same_scores(Verdict.model_validate_json(actor(batch)["epgs_guard"][0]), expected)


def test_the_server_takes_sources_and_keeps_them_from_an_upstream(bare, expected):
    chat = {"model": "org/model", "messages": [{"role": "user", "content": QUESTION}]}
    with serving(bare) as url, serving(bare, upstream=url) as proxy:
        items = [ROW | {"sources": SOURCES}, ROW | {"sources": HARBOR}]
        good, bad = post_check(url, items).json()["epgs_guard"]
        local, proxied = (
            client_for(address).chat.completions.create(
                **chat, max_tokens=6, extra_body={"sources": SOURCES}
            )
            for address in (url, proxy)
        )
    assert_same_scores(Verdict(**good), expected)
    assert "list of texts" in bad["error"]
    assert local.usage.prompt_tokens > proxied.usage.prompt_tokens == bare.count_tokens(QUESTION)
    for reply in (local, proxied):
        assert reply.epgs_guard["calibration"]["name"] == expected.calibration.name


class Shelf(BaseRetriever):
    texts: list[str]
    inner: BaseRetriever | None = None

    def _get_relevant_documents(self, query, *, run_manager):
        if self.inner:
            self.inner.invoke(query, {"callbacks": run_manager.get_child()})
        return list(map(Document, self.texts))


def chain_on(retriever):
    return retriever | RunnableLambda(lambda _: QUESTION) | replying(ANSWER, ANSWER)


def test_guard_and_the_callback_take_what_a_retriever_returned(bare, expected):
    reranked = Shelf(texts=SOURCES, inner=Shelf(texts=["Monthly plans are refundable."]))
    assert_same_scores(verdict_of(guard(chain_on(reranked), bare).invoke(QUESTION)), expected)

    config = {"callbacks": [callback := EPGSCallback(bare)]}
    assert_same_scores(verdict_of(chain_on(reranked).invoke(QUESTION, config)), expected)
    later = verdict_of(replying(ANSWER).invoke(QUESTION, config))
    assert_same_scores(later, bare.check(QUESTION, ANSWER))
    assert not callback._steps


def test_an_agents_other_tool_results_count_beside_its_documents(bare):
    @tool
    def account() -> str:
        """The user's plan."""
        return "The user has a monthly plan."

    search = create_retriever_tool(Shelf(texts=SOURCES), "search", "Search the notes.")
    calls = [
        {"name": "search", "args": {"query": "refunds"}, "id": "1"},
        {"name": "account", "args": {}, "id": "2"},
    ]
    agent = create_agent(replying(AIMessage("", tool_calls=calls), ANSWER), [search, account])
    verdict = verdict_of(guard(agent, bare).invoke({"messages": [("user", QUESTION)]}))
    assert_same_scores(
        verdict, bare.check(QUESTION, ANSWER, sources=[*SOURCES, account.invoke({})])
    )
