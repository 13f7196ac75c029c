"""The benchmarks and the rebuilding of heads, on small data made here."""

import json
import shutil

import numpy as np
import pytest
import torch

from benchmarks.accuracy import (
    any_model,
    delivery,
    fit_heads,
    guarantee,
    labeller,
    raw_epgs,
    sections,
    written,
)
from benchmarks.accuracy.answering import answer_greedily
from benchmarks.accuracy.parts import fit_parts, held_out_parts
from benchmarks.accuracy.prompting import brief_prompt
from benchmarks.accuracy.store import Part, Store
from benchmarks.data import matches_reference, questions_outside_test_set
from benchmarks.resuming import run_resumably
from benchmarks.speed import __main__ as speed
from benchmarks.timing import peak_bytes
from epgs_guard import Calibration
from epgs_guard.calibration.fitting import Freedom, Labelled, fit_head
from epgs_guard.calibration.intervals import auroc
from epgs_guard.inputs.items import Item
from epgs_guard.risk.verdicts import verdict_for
from epgs_guard.signals.sentences import sentences_of
from tests.support import JAWS, SMOL


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def doubling(numbers, **extra):
    return [
        {"id": f"q{n}", "question": f"What is {n} doubled?", "answers": [str(2 * n)], **extra}
        for n in numbers
    ]


@pytest.fixture
def data(tmp_path):
    twin = {"id": "twin", "question": "what is 0 doubled", "answers": ["0"]}
    answered = [
        row | {"answer": f" {n}", "correct": n % 4 > 0, "consistent": n % 3 == 0}
        for n, row in enumerate(doubling(range(48)))
    ]
    judged = [
        row
        | {"id": f"gpt{n}", "source": "s", "candidate": str(n * (2 + n % 3)), "correct": n % 3 == 0}
        for n, row in enumerate(doubling(range(500, 590)), 500)
    ]
    long = {"answer": "It is 4. Oslo is in Peru.", "spans": [[20, 24]], "sentences": []}
    files = {
        "triviaqa": [*doubling(range(58)), twin],
        "nq_open": doubling(range(100, 112)),
        "popqa": doubling(range(200, 204), s_pop=5),
        "squad": doubling(range(300, 303), context="To double is to add a number to itself."),
        "halueval_qa": [],
        "judged_answers": judged,
        "spans_wikibio": [],
        "spans_mushroom_en": doubling(range(400, 402), **long),
    }
    for name in ("triviaqa_brief", "triviaqa_chat", "nq_brief"):
        files[f"answers_{name}"] = [r | {"prompt": brief_prompt(r["question"])} for r in answered]
    for name, rows in files.items():
        write_rows(tmp_path / f"{name}.jsonl", rows)
    return tmp_path


@pytest.fixture
def few_written(monkeypatch, tmp_path):
    shutil.copytree(written.TEXTS, tmp_path / "texts")
    for path in (tmp_path / "texts").iterdir():
        path.write_text("".join(path.read_text().splitlines(keepends=True)[:8]))
    monkeypatch.setattr(written, "TEXTS", tmp_path / "texts")


def test_nothing_is_fitted_on_a_test_question(data):
    assert [row["id"] for row in questions_outside_test_set(data, "triviaqa")] == [
        f"q{n}" for n in range(48, 58)
    ]
    fitted, held_out = (
        {row["question"] for part in parts(data) for row in part.rows}
        for parts in (fit_parts, held_out_parts)
    )
    assert min(len(fitted), len(held_out)) > 100
    assert not fitted & held_out


@pytest.mark.parametrize(
    ("answer", "correct"), [("It is the Nile.", True), ("Niles", False), ("Egypt", False)]
)
def test_alias_match(answer, correct):
    assert matches_reference(answer, ["The Nile", "Egypt"], "Which river waters Egypt?") == correct


def test_a_stopped_run_resumes(tmp_path):
    rows, done = [{"id": n} for n in range(5)], []

    def work(batch):
        done.extend(row["id"] for row in batch)
        return [{"square": row["id"] ** 2} for row in batch]

    run_resumably(rows[:3], tmp_path / "results", work, batch=2)
    results = run_resumably(rows, tmp_path / "results", work, batch=2)
    assert (done, [row["square"] for row in results]) == ([0, 1, 2, 3, 4], [0, 1, 4, 9, 16])


def test_auroc_counts_wrong_answers_as_high_and_ties_as_half():
    wrong, up = np.arange(20) >= 10, np.arange(20)
    assert f"{auroc(wrong, up)}" == "1.000 (1.000 to 1.000)"
    assert auroc(wrong, -up, minus=up).value == -1
    assert auroc([0, 0, 1, 1], [1, 2, 2, 3]).value == 3.5 / 4


def test_batched_answers_are_the_models_greedy_ones(smol, detector):
    model, tokenizer = smol
    prompts = [brief_prompt(q) for q in ("Who wrote Emma?", "What is the capital city of Peru?")]
    answers = answer_greedily(detector._measurer, prompts, False, 6)
    for prompt, answer in zip(prompts, answers, strict=True):
        ids = tokenizer(prompt, return_tensors="pt").input_ids
        output = model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=6)
        assert answer.text == tokenizer.decode(output[0, ids.shape[1] :]).partition("\n")[0]
    nll = detector.check(prompts[1], answers[1].text, chat=False).signals.nll
    assert answers[1].probability == pytest.approx(np.exp(-nll), rel=1e-3)


def test_stored_evidence_gives_the_risk_that_check_gives(detector, tmp_path):
    part = Part("one", [{"id": 1, "prompt": JAWS[0], "answer": JAWS[1]}])
    (row,) = Store(SMOL, tmp_path).rows(part)
    stored = verdict_for(row["evidence"], detector.calibration)
    # The store loads the model in the machine's fastest dtype.
    assert stored.risk == pytest.approx(detector.check(*JAWS).risk, abs=0.03)


def test_a_fitted_head_assumes_its_base_rate_and_corrections_add_up(detector):
    answers = written.everyday_answers(held_out=False)[:60]
    outcomes = detector._measurer.measure(
        [Item(row["prompt"], row["answer"], True) for row in answers]
    )
    rows = [
        Labelled(sentences_of(evidence)[0], not row["correct"], row["question"])
        for evidence, row in zip(outcomes, answers, strict=True)
    ]
    even, rare = (fit_head(rows, fit_heads.OWN, rate) for rate in (0.5, 0.1))
    other = fit_head(
        rows[:30],
        Freedom({"fact_peak_entropy": 1, "wording_surprise": 1}, {"hidden_state": 2}),
        0.5,
    )
    odds = [even.log_odds(row.sentence) for row in rows]
    assert auroc([row.wrong for row in rows], odds).low > 0.7
    for row, own in zip(rows, odds, strict=True):
        assert rare.log_odds(row.sentence) == pytest.approx(own - np.log(9))
        summed = other.plus(even, 0.5, 1).log_odds(row.sentence)
        assert summed == pytest.approx(other.log_odds(row.sentence) + own / 2 + 1, abs=0.01)


def test_fitting_and_judging_run_through(data, model_folder, few_written, monkeypatch, capsys):
    # Labels that a random model could not earn by itself.
    monkeypatch.setattr(
        "benchmarks.accuracy.labels._judge", lambda row: int(row["id"][-1]) % 2 == 0
    )
    monkeypatch.setattr("epgs_guard.calibration.intervals.RESAMPLES", 20)
    (twin := data / "twin").symlink_to(model_folder)
    monkeypatch.setattr(fit_heads, "MODELS", {model_folder: 1, str(twin): 0.5})
    monkeypatch.setattr(guarantee, "CASES", [("nq_brief", 0.1, 40)])
    runs = data / "runs"
    fit_heads.main(data, runs, data / "heads")
    own, thorough, generic = (
        Calibration.load(data / "heads" / f"{name}.json").heads["answer"]
        for name in ("tiny", "tiny-thorough", "any-model")
    )
    assert (len(own.probes["hidden_state"].direction), generic.probes) == (32, {})
    assert [head.terms[fit_heads.SIDE_FACT_GAP].centre for head in (own, generic)] == [0, 0]
    assert set(thorough.terms) - set(own.terms) == {
        "question_surprise_drop",
        "question_mean_surprise",
        "question_peak_surprise",
    }

    sections.main(None, model_folder, data, runs)
    any_model.main(data, runs)
    guarantee.main(model_folder, 1, data, runs)
    output = capsys.readouterr().out
    assert "nq_brief, thorough=True: 48 rows, 12 wrong\n  AUROC" in output
    for words in ("own sentences", "its spans", "left out of the generic", "calibration error"):
        assert words in output


def test_the_other_figures(data, model_folder, capsys):
    raw_epgs.main("nq_brief", model_folder, data, data / "runs")
    delivery.main(model_folder, 4, data, data / "runs")
    labeller.main(data)
    output = capsys.readouterr().out
    for words in ("AUROC", "delivered 100%", "κ 1.000"):
        assert words in output


def test_speed(data, model_folder, capsys, monkeypatch):
    monkeypatch.delitem(speed.checks.maskers.NAMED, "gliner")  # Its weights are a large download.
    speed.main(
        [part for part in speed.PARTS if part not in ("scan", "sources")],
        model_folder,
        data,
        2,
        shrink=32,
    )
    output = capsys.readouterr().out
    for case in ("masker=ner", "4,000", "30 spans", "middleware", "{'own verdict': 12}", "--help"):
        assert case in output


def test_peak_bytes():
    def work():
        torch.empty(1000, dtype=torch.uint8)
        return torch.empty(600, dtype=torch.uint8), torch.empty(700, dtype=torch.uint8)

    assert peak_bytes(work) == 1300
