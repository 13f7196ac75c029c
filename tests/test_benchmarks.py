"""The benchmarks and the rebuilding of heads, on small data made here."""

import json

import pytest
import torch

from benchmarks import accuracy, delivery, fit_heads, speed, speed_generation
from benchmarks.answering import answer_greedily
from benchmarks.data import matches_reference, questions_outside_test_set, run_resumably
from benchmarks.everyday import everyday_answers
from benchmarks.fit_answers import brief_prompt
from benchmarks.intervals import auroc
from epgs_guard.calibration import features
from epgs_guard.calibration.fitting import Example, fit_head, held_out_risks, threshold_for
from epgs_guard.calibration.head import Calibration
from epgs_guard.calibration.judging import answer_risk
from epgs_guard.planning import Item
from tests.support import tiny_model


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


@pytest.fixture
def data(tmp_path):
    questions = [
        {"id": f"q{n}", "question": f"What is {n} doubled?", "answers": [str(2 * n)]}
        for n in range(30)
    ]
    twin = {"id": "twin", "question": "what is 0 doubled", "answers": ["0"]}
    write_rows(tmp_path / "triviaqa.jsonl", [*questions, twin])
    write_rows(tmp_path / "nq_open.jsonl", [])
    answers = [
        {
            "id": q["id"],
            "prompt": brief_prompt(q["question"]),
            "answer": " 4",
            "correct": n % 2 == 0,
        }
        for n, q in enumerate(questions[:20])
    ]
    for name in ("triviaqa_brief", "nq_brief"):
        write_rows(tmp_path / f"answers_{name}.jsonl", answers)
    return tmp_path


@pytest.fixture
def model_folder(tmp_path, tokenizer):
    tiny_model().save_pretrained(tmp_path / "tiny")
    tokenizer.save_pretrained(tmp_path / "tiny")
    return str(tmp_path / "tiny")


def test_nothing_is_fitted_on_a_test_question(data):
    assert [row["id"] for row in questions_outside_test_set(data, "triviaqa")] == [
        f"q{n}" for n in range(20, 30)
    ]
    fitted, held_out = ({row["prompt"] for row in everyday_answers(h)} for h in (False, True))
    assert (len(fitted), len(held_out), fitted & held_out) == (50, 100, set())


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


def test_auroc_counts_wrong_answers_as_high():
    rows = [{"correct": n < 10, "up": n, "down": -n} for n in range(20)]
    assert auroc(rows, "up") == "1.000 (1.000 to 1.000)"
    assert auroc(rows, "down", minus="up").startswith("-1.000")


def test_batched_answers_are_the_models_greedy_ones(smol):
    model, tokenizer = smol
    prompts = [brief_prompt(q) for q in ("Who wrote Emma?", "What is the capital city of Peru?")]
    for prompt, answer in zip(prompts, answer_greedily(*smol, prompts, 6), strict=True):
        ids = tokenizer(prompt, return_tensors="pt").input_ids
        output = model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=6)
        assert answer == tokenizer.decode(output[0, ids.shape[1] :]).partition("\n")[0]


def test_a_fitted_head_separates_and_assumes_its_base_rate(detector):
    rows = everyday_answers(held_out=False)[:80]
    outcomes = detector._scorer.score([Item(row["prompt"], row["answer"], True) for row in rows])
    examples = [
        Example(evidence, not row["correct"], row["part"], row["question"])
        for evidence, row in zip(outcomes, rows, strict=True)
    ]
    risks = held_out_risks(examples, features.ALL, base_rate=0.5)
    threshold = threshold_for([r for r, e in zip(risks, examples, strict=True) if not e.wrong], 0.1)
    flagged = [
        example.wrong for risk, example in zip(risks, examples, strict=True) if risk > threshold
    ]
    assert flagged.count(False) <= 4 < 20 <= flagged.count(True)

    even, rare = (
        answer_risk(outcomes[0], fit_head(examples, features.ALL, rate)) for rate in (0.5, 0.1)
    )
    assert rare / (1 - rare) == pytest.approx(even / (1 - even) / 9)


def test_fit_heads(data, tokenizer, monkeypatch):
    # Labels that a random model could not earn by itself.
    monkeypatch.setattr("benchmarks.fit_answers.matches_reference", lambda *a: a[1] < ["50"])
    monkeypatch.setattr(fit_heads, "load", lambda _: (tiny_model(), tokenizer))
    monkeypatch.setattr(fit_heads, "MODELS", ["tiny"])
    fit_heads.main(data, data / "runs", data / "heads")
    own, generic = (
        Calibration.model_validate_json((data / "heads" / f"{name}.json").read_text())
        for name in ("tiny", "any-model")
    )
    assert (len(own.head.probe), generic.head.probe, generic.model_fingerprint) == (32, None, None)


def test_accuracy_and_delivery(data, model_folder, capsys):
    accuracy.main("triviaqa_brief", model_folder, False, data, data / "runs")
    delivery.main(model_folder, 4, data, data / "runs")
    output = capsys.readouterr().out
    assert "20 answers, 0 unscored" in output
    assert "AUROC of nll" in output
    assert "delivered 100%" in output


def test_speed(data, model_folder, capsys, monkeypatch):
    monkeypatch.setattr(speed_generation, "LENGTHS", [(8, 1)])
    speed.main(None, model_folder, data, items=2)
    output = capsys.readouterr().out
    for case in ("defaults, prefix cached", "generate, 8 tokens", "middleware", "Longest stall"):
        assert case in output
