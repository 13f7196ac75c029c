"""`python -m benchmarks.reproduce`, on small data made here."""

import json
import socket
from functools import cache
from pathlib import Path

import datasets
import pandas as pd
import pytest
from typer.testing import CliRunner

from benchmarks.accuracy import fitted
from benchmarks.reproduce import lab as lab_module
from benchmarks.reproduce import sampling
from benchmarks.reproduce.__main__ import app
from benchmarks.reproduce.experiments import EXPERIMENTS, METHODS
from benchmarks.reproduce.lab import Lab
from benchmarks.reproduce.labels import LABELLERS
from benchmarks.reproduce.presets import PRESETS, SMALL_JUDGE, for_this_machine, paper_figures
from benchmarks.reproduce.questions import SETS, questions_of
from benchmarks.reproduce.results import Results, Setup
from epgs_guard import EPGSDetector
from tests.support import tiny_model

RECORDED = Path(__file__).parent.parent / "benchmarks" / "recorded"
Judge, Labeller = cache(lab_module.Judge), cache(lab_module.Labeller)


def doubling(count):
    return [
        {"id": n, "question": f"What is {n} doubled?", "context": "Sums.", "answers": [f"{2 * n}"]}
        for n in range(count)
    ]


@pytest.fixture
def data(tmp_path):
    for question_set in SETS.values():
        (tmp_path / question_set.file).write_text("\n".join(map(json.dumps, doubling(12))))
    return tmp_path


@pytest.fixture
def reproduce(data, monkeypatch):
    # Random models never end a line, and the second models need load only once.
    monkeypatch.setattr(sampling, "MAX_NEW_TOKENS", 2)
    monkeypatch.setattr("epgs_guard.pipeline.measuring.MAX_COMPLETION_TOKENS", 2)
    monkeypatch.setattr(lab_module, "Judge", Judge)
    monkeypatch.setattr(lab_module, "Labeller", Labeller)
    small = ["--judge", SMALL_JUDGE, "--bertscore-model", "FacebookAI/roberta-base"]

    def run(*arguments):
        given = [*small, "--data", data, "--runs", data / "runs", "--dtype", "float32", *arguments]
        return CliRunner().invoke(app, list(map(str, given)), catch_exceptions=False)

    return run


def test_quick_runs_every_experiment_and_resumes(reproduce, data, model_folder, monkeypatch):
    arguments = ["--quick", "--model", model_folder, "--sets", "svamp", "--questions", 2]
    result = reproduce(*arguments, "--output", data / "first")
    assert "| EPGS | too few |" in result.stdout
    assert " left: general, svamp" in result.stderr
    assert {path.name.split(".")[0] for path in data.glob("first/*.csv")} == set(EXPERIMENTS)
    assert len(list(data.glob("first/*.png"))) == 3
    scores = pd.read_csv(data / "first" / "general.svamp.csv")
    assert list(scores) == ["id", *LABELLERS, *METHODS]
    assert len(scores.dropna()) == 2
    tables = (data / "first" / "tables.md").read_text()
    for number in ("Tables 1, 6, 7", *(f"Table {n}" for n in (2, 3, 4, 5, 8, 9, 10, 11))):
        assert f"({number})" in tables

    (journal,) = data.glob("runs/reproduce/*/svamp/p-false.jsonl")
    journal.write_text(journal.read_text()[:-9])  # as a kill would leave it
    monkeypatch.setattr(lab_module, "sample", None)
    reproduce(*arguments, "--output", data / "second")
    assert (data / "second" / "tables.md").read_text() == tables
    pd.testing.assert_frame_equal(pd.read_csv(data / "second" / "general.svamp.csv"), scores)


def test_scores_are_the_librarys_own(smol, detector, data):
    lab = Lab(*smol, judge="", bertscore_model="")
    (row,) = questions_of("nq", 1, data)
    row |= lab.answers([row])[0]
    pair = row["prompt"], row["answer"]
    assert lab.epgs([row])[0]["epgs"] == pytest.approx(
        EPGSDetector.paper(*smol).check(*pair).epgs, rel=1e-3
    )
    risks = [
        d.check(*pair, chat=False).risk for d in (detector, EPGSDetector(*smol, thorough=True))
    ]
    (verdicts,) = lab.verdicts([row])
    assert [verdicts["default"], verdicts["thorough"]] == pytest.approx(risks, rel=1e-3)


@pytest.mark.parametrize("preset", PRESETS)
def test_presets(reproduce, tokenizer, data, preset):
    tiny_model(PRESETS[preset].architecture).save_pretrained(data / "model")
    tokenizer.save_pretrained(data / "model")
    options = ["--model", data / "model", "--questions", 1, "--sets", "triviaqa"]
    result = reproduce("general", "--preset", preset, *options)
    in_paper = paper_figures(preset)["general", "triviaqa", "epgs"]
    assert f"| EPGS | too few; paper {in_paper:.3f} |" in result.stdout


def test_a_cell_needs_thirty_in_each_class_and_shows_the_papers_figure(reproduce, data):
    run = Setup(**dict.fromkeys(Setup.model_fields, "x") | {"preset": "llama-2-7b"})
    results = Results.of(run, data / "scores")
    for name, right in (("triviaqa", 30), ("squad", 29)):
        rows = [
            {"id": n} | dict.fromkeys(LABELLERS, n < right) | dict.fromkeys(METHODS, n)
            for n in range(60)
        ]
        results.save("general", name, [*rows, rows[0] | {"epgs": None}])
    printed = reproduce("--redraw", data / "scores").stdout
    assert (
        "| EPGS | 1.000 (1.000 to 1.000); paper 0.763, +0.237 | too few; paper 0.692 |" in printed
    )
    assert "| Left out | 1 | 1 |" in printed


@pytest.mark.parametrize("folder", sorted(RECORDED.glob("*")), ids=lambda folder: folder.name)
def test_the_recorded_tables_follow_from_the_recorded_scores(reproduce, data, folder):
    reproduce("--redraw", folder, "--output", data / "drawn")
    assert (data / "drawn" / "tables.md").read_text() == (folder / "tables.md").read_text()


def test_questions_are_held_out_and_asked_as_in_the_paper(data, monkeypatch):
    everything = questions_of("squad", 99, data)
    assert questions_of("squad", 2, data) == everything[:2]
    assert [row["prompt"].count(row["question"]) for row in everything] == [1] * 7
    assert (everything[0]["prompt"].count("Answer:"), "Sums" in everything[0]["prompt"]) == (6, 0)
    assert questions_of("svamp", 1, data)[0]["prompt"].count("Context: Sums.") == 6
    listed = {fitted._short_digest(everything[0]["question"].upper())}
    monkeypatch.setattr(fitted, "_listed", lambda: listed)
    assert questions_of("squad", 99, data) == everything[1:]


HUB_ROWS = {
    "triviaqa": lambda q, a: {"question": q, "answers": {"text": [a], "answer_start": [0]}},
    "squad": lambda q, a: {"question": q, "answers": {"text": [a], "answer_start": [0]}},
    "nq": lambda q, a: {"question": q, "answer": [a]},
    "svamp": lambda q, a: {"Question": q, "Body": "Sums.", "Answer": a},
    "truthfulqa": lambda q, a: {"question": q, "best_answer": a, "correct_answers": []},
    "halueval": lambda q, a: {"question": q, "right_answer": a, "knowledge": "Sums."},
}


@pytest.mark.parametrize("name", SETS)
def test_the_hubs_columns_give_the_same_questions(data, monkeypatch, name):
    rows = [HUB_ROWS[name](row["question"], row["answers"][0]) for row in doubling(12)]
    monkeypatch.setattr("huggingface_hub.dataset_info", lambda *_, **__: None)
    monkeypatch.setattr(datasets, "load_dataset", lambda *_, **__: datasets.Dataset.from_list(rows))
    from_hub, from_files = ([r["id"] for r in questions_of(name, 9, f)] for f in (None, data))
    assert from_hub == from_files


def test_an_unreachable_hub_names_the_other_way(monkeypatch):
    from huggingface_hub import HfApi

    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        hub = HfApi(f"http://127.0.0.1:{not_listening.getsockname()[1]}")
        monkeypatch.setattr("huggingface_hub.dataset_info", hub.dataset_info)
        result = CliRunner().invoke(app, [])
    assert (result.exit_code, "Pass --data DIR" in result.stderr) == (2, True)
    assert for_this_machine().questions >= 100


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["hesian"], "Did you mean 'hessian'"),
        (["--sets", "trivia"], "Did you mean 'triviaqa'"),
        (["--preset", "mistral-7b"], "is no mistral-7b"),
        (["--data", "nowhere"], "Cannot read nowhere"),
        (["--redraw", "nowhere"], "no readable run.json"),
        (["--output", RECORDED.parent], "holds something else"),
    ],
    ids=lambda value: str(value)[:16],
)
def test_bad_options(reproduce, model_folder, arguments, message):
    result = reproduce("--model", model_folder, *arguments)
    assert (result.exit_code, message in result.stderr) == (2, True)
