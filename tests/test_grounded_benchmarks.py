import numpy as np
import pytest

from benchmarks.grounded import __main__ as commands
from benchmarks.grounded import fit
from benchmarks.grounded.cases import cases_of
from benchmarks.grounded.fit_probes import joined, mean_probe
from benchmarks.grounded.judging import DEFAULTS, judged
from benchmarks.grounded.sets import RAGTRUTH, fitting_sets
from benchmarks.grounded.sets import testing_sets as sets_to_test_on
from benchmarks.grounded.store import Store
from benchmarks.grounded.written import written_rows
from benchmarks.speed import __main__ as speed
from epgs_guard import Calibration, EPGSDetector
from epgs_guard.risk.shipped import GROUNDED_HEADS
from epgs_guard.signals.probes import TokenProbe
from tests.test_benchmarks import write_rows


def twins(number, **fields):
    source = f"Plan {number} costs {number + 10} euros. It has one seat."
    for price in (number + 10, 99):
        spans = [{"start": 9, "end": 11, "type": "Conflict"}] * (price == 99)
        yield fields | {
            "id": f"{number}-{price}",
            "source": source,
            "question": "What does it cost?",
            "answer": f"It costs {price} euros.",
            "wrong": price == 99,
            "spans": spans,
            "error": "number" if spans else None,
            "evidence": source[:20],
        }


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    (folder / "grounded").mkdir()
    kinds = [(task, part) for task in (*RAGTRUTH, "edits") for part in ("fit", "fit", "test")]
    rows = [row for n, (task, part) in enumerate(kinds) for row in twins(n, task=task, part=part)]
    write_rows(folder / "grounded/ragtruth.jsonl", rows)
    write_rows(folder / "grounded/summedits.jsonl", [r for r in rows if r["task"] == "edits"])
    write_rows(folder / "grounded/traffic.jsonl", twins(50))
    write_rows(folder / "squad.jsonl", [{"context": "Wrens nest in hedges. They eat beetles."}])
    write_rows(folder / "answers_nq_brief.jsonl", [{"prompt": "Who?", "answer": " Ann"}])
    return folder


def test_every_written_twin_marks_its_error_and_quotes_its_source():
    wrong = [row for row in written_rows() if row["wrong"]]
    assert len(wrong) > 1000
    assert [row["id"] for row in wrong if row["evidence"] not in row["source"]] == []
    assert [row["id"] for row in written_rows() if "<<" in row["answer"]] == []


def test_stored_readouts_give_the_verdict_that_check_gives(data, model_folder, tmp_path, capsys):
    commands.figures(model=model_folder, data=data, runs=tmp_path)
    printed = capsys.readouterr().out
    assert all(words in printed for words in ("entailment model alone", "F1", "first citation"))
    detector = EPGSDetector.from_pretrained(model_folder)
    for row in judged(Store(tmp_path, model_folder), sets_to_test_on(data)["qa"], [DEFAULTS]):
        verdict = detector.check(row["question"], row["answer"], sources=[row["source"]])
        assert row[DEFAULTS.name].risk == pytest.approx(verdict.risk, abs=0.03)


def test_fitting_makes_every_file_that_is_shipped(data, model_folder, tmp_path, monkeypatch):
    monkeypatch.setattr(fit, "PROBES", tmp_path)
    monkeypatch.setattr(fit, "GROUNDED_HEADS", tmp_path)
    store, sets = Store(tmp_path, model_folder), fitting_sets(data)
    del sets["written"]
    for groups in sets.values():
        store.fill(groups)
    fit.fit_all(cases_of(store, sets), commands.MODEL, "tiny")
    for shipped in GROUNDED_HEADS.glob("*.json"):
        made, expected = (Calibration.load(path) for path in (tmp_path / shipped.name, shipped))
        assert made.heads["grounded"].terms.keys() == expected.heads["grounded"].terms.keys()


def test_joining_and_averaging_probes_keeps_their_outputs():
    chance = np.random.default_rng(0)
    shapes = [(5, 4), (4,), (4, 2), (2,)]
    probes = [TokenProbe(0, 1, *(chance.normal(size=shape) for shape in shapes)) for _ in "ab"]
    inputs = chance.normal(size=(3, 5))
    first, second = (probe.log_odds(inputs) for probe in probes)
    assert joined(*probes).log_odds(inputs) == pytest.approx(np.hstack([first, second[:, :1]]))
    assert mean_probe(probes).log_odds(inputs) == pytest.approx((first + second) / 2, abs=0.02)


def test_speed(data, model_folder, capsys):
    speed.main(["sources"], model_folder, data, 1, shrink=32)
    assert capsys.readouterr().out.count("× a forward pass") == 12
