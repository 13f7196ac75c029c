import json
import random
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from peft import LoraConfig, get_peft_model

from benchmarks.accuracy.written import everyday_answers
from epgs_guard import Calibration, CalibrationError, EPGSDetector, SettingsError
from epgs_guard.calibration import conformal
from epgs_guard.calibration.calibrating import Goal, fit_calibration
from epgs_guard.calibration.examples import LabelledEvidence
from epgs_guard.calibration.labelling import is_correct
from epgs_guard.inputs.items import Item
from tests.support import JAWS, assert_same_scores, run_command, scripted, tiny_model

VERSION_1 = Path(__file__).with_name("calibration_version_1.json")


def good_examples(count=30):
    return [
        {"prompt": f"What follows {n}?", "answer": str(n + 1), "correct": True}
        for n in range(count)
    ]


def word_examples(numbers):
    """Only a probe can tell these apart: a random model finds all of the words unlikely."""
    words = ["Oslo", "Paris", "Lima", "Rome"]
    return [
        {"prompt": f"Which city is number {n}?", "answer": words[n % 4], "correct": n % 4 < 2}
        for n in numbers
    ]


@pytest.fixture
def fresh(tiny_detector):
    return EPGSDetector(tiny_detector.model, tiny_detector.tokenizer)


@pytest.fixture
def saved(fresh, tmp_path):
    fresh.calibrate(good_examples(), progress=False).save(tmp_path / "saved.json")
    return tmp_path / "saved.json"


def flags(detector, examples):
    verdicts = detector.check_batch(
        [e["prompt"] for e in examples], [e["answer"] for e in examples]
    )
    return np.array([verdict.flagged for verdict in verdicts])


def test_good_answers_alone_set_only_the_threshold(fresh, capsys):
    before = fresh.check(*JAWS)
    calibration = fresh.calibrate(good_examples(), max_false_alarms=0.2)
    after = fresh.check(*JAWS)
    assert (after.risk, calibration.report.fitted) == (pytest.approx(before.risk), "threshold")
    assert (before.calibration.guaranteed, after.calibration.guaranteed) == (False, True)
    assert (after.calibration.source, fresh.calibration) == ("user", calibration)
    assert flags(fresh, good_examples()).sum() in (5, 6)  # One answer is the threshold itself.
    assert calibration.report.auroc is None
    assert "100%" in capsys.readouterr().err


def test_labels_teach_it_what_likelihood_cannot(fresh):
    report = fresh.calibrate(word_examples(range(200)), progress=False).report
    assert (report.fitted, report.right, report.wrong) == ("head and probe", 100, 100)
    assert report.auroc.low > report.nll_auroc.high
    assert report.false_alarms.low < report.false_alarms.value <= 0.1 < report.false_alarms.high
    new = word_examples(range(200, 300))
    flagged, correct = flags(fresh, new), np.array([example["correct"] for example in new])
    assert flagged[correct].mean() < 0.3 < 0.9 < flagged[~correct].mean()

    # The examples that this head saw would make a threshold too tight.
    with pytest.raises(CalibrationError, match="the head was fitted on it"):
        fresh.calibrate([e for e in word_examples(range(200)) if e["correct"]], 0.01)


@pytest.fixture(scope="module")
def measured(detector):
    rows = [row for row in everyday_answers(held_out=True) if row["style"] == "bare"]
    outcomes = detector._measurer.measure(
        [Item(r["prompt"], r["answer"], True, perturb=False) for r in rows]
    )
    return [
        LabelledEvidence(e, not r["correct"], r["id"]) for r, e in zip(rows, outcomes, strict=True)
    ]


def test_false_alarms_keep_their_rate_on_new_answers(detector, measured, monkeypatch):
    monkeypatch.setattr("epgs_guard.calibration.intervals.RESAMPLES", 2)
    rates = []
    for seed in range(25):
        shuffled = random.Random(seed).sample(measured, len(measured))
        made = fit_calibration(
            shuffled[:120],
            Counter(),
            Goal(max_false_alarms=0.2, score="risk"),
            detector.settings,
            None,
        )
        risks = [made.risk(made.score(e.evidence)) for e in shuffled[120:] if not e.wrong]
        rates.append(np.mean(np.array(risks) > made.info.threshold))
    assert 0.12 < np.mean(rates) < 0.24


@pytest.mark.parametrize(("rate", "count"), [(0.01, 99), (0.05, 39), (0.1, 30), (0.07, 99)])
def test_the_threshold_is_exact_over_all_ranks(rate, count):
    everyone = range(count + 1)
    flagged = [new > conformal.threshold_for(set(everyone) - {new}, rate) for new in everyone]
    assert rate - 1 / len(everyone) < np.mean(flagged) <= rate
    assert np.mean(flagged) == conformal.expected_false_alarms(count, rate).value


def test_risk_takes_the_examples_base_rate_or_a_given_one(fresh):
    examples = [e | {"correct": n % 10 > 0} for n, e in enumerate(good_examples(120))]
    own = fresh.calibrate(examples, progress=False)
    verdicts = fresh.check_batch(*zip(*((e["prompt"], e["answer"]) for e in examples), strict=True))
    assert np.mean([v.risk for v in verdicts]) == pytest.approx(own.info.base_rate, abs=0.01)
    assert own.info.base_rate == 0.1
    fresh.calibrate(examples, base_rate=0.5, progress=False)
    risk, first = fresh.check(examples[0]["prompt"], examples[0]["answer"]).risk, verdicts[0].risk
    assert risk / (1 - risk) == pytest.approx(9 * first / (1 - first), rel=0.05)


def test_the_papers_score_can_be_thresholded_alone(tiny_detector):
    paper = EPGSDetector.paper(tiny_detector.model, tiny_detector.tokenizer, masker="whole")
    assert paper.calibrate(good_examples(), 0.5, progress=False).info.score == "epgs"
    verdicts = sorted(
        (paper.check(e["prompt"], e["answer"]) for e in good_examples(40)[30:]),
        key=lambda v: v.epgs,
    )
    assert [v.risk for v in verdicts] == sorted(v.risk for v in verdicts)
    assert (verdicts[0].flagged, verdicts[-1].flagged) == (False, True)


def test_many_examples_will_do_for_a_model_that_is_rarely_right(fresh):
    examples = [e | {"correct": n < 15} for n, e in enumerate(good_examples(150))]
    report = fresh.calibrate(examples, progress=False).report
    assert (report.right, report.false_alarms.value) == (15, 1 / 16)


def test_references_are_enough(fresh, tokenizer):
    examples = [
        {"prompt": f"Where is {n}?", "answers": ["Oslo" if n % 4 else "Lima"]} for n in range(40)
    ]
    report = fresh.calibrate(examples, **scripted(tokenizer, *["It is in Oslo."] * 5)).report
    assert (report.right, report.wrong) == (30, 10)


@pytest.mark.parametrize(
    ("answer", "references", "correct"),
    [
        ("Christopher Lloyd did.", ["Christopher Allen Lloyd"], True),
        ("GM", ["General Motors"], True),
        ("There are seven.", ["7"], True),
        ("It is 1,000.", ["1000.0"], True),
        ("Lodz", ["Łódź or Lodz"], True),
        ("The Himalaya range.", ["Himalayas"], True),
        ("Luke Skywalker did it.", ["Anakin Skywalker"], False),
        ("March 13, 2018", ["February 27, 2018"], False),
        ("5.5 degrees", ["3.99 degrees"], False),
        ("-5", ["5"], False),
        ("Austria", ["Australia"], False),
        ("Jaws was made by Ridley Scott.", ["Jaws", "Steven Spielberg"], False),
    ],
)
def test_the_labeller(answer, references, correct):
    assert is_correct("Who made Jaws?", answer, references) == correct


@pytest.mark.parametrize(
    ("examples", "rate", "message"),
    [
        (good_examples(10), 0.1, "at least 25 examples with right answers, but there are 10"),
        (good_examples(), 0.01, "at least 99"),
        ([e | {"answer": ""} for e in good_examples()], 0.1, "30 left out: EmptyAnswerError"),
        ([{"prompt": "Who?", "answer": "Me"}], 0.1, r"examples\[0\]: It needs `correct`"),
        ([{"prompt": "Who?", "answer": "Me", "correct": "false"}], 0.1, "True or False"),
        ("examples.csv", 0.1, "epgs-guard calibrate FILE"),
    ],
)
def test_unusable_examples_say_why_and_change_nothing(fresh, examples, rate, message):
    with pytest.raises(CalibrationError, match=message):
        fresh.calibrate(examples, rate, progress=False)
    assert fresh.calibration.info.source == "generic"


@pytest.mark.parametrize(
    "option", [{"max_false_alarms": 10}, {"score": "nll"}, {"max_alarms": 0.1}]
)
def test_bad_options(fresh, option):
    with pytest.raises(SettingsError, match=next(iter(option))):
        fresh.calibrate(good_examples(), **option)


def test_a_saved_calibration_gives_the_same_verdicts(fresh, saved, model_folder):
    saved.write_text(json.dumps(json.loads(saved.read_text()), indent=2, sort_keys=True))
    again = EPGSDetector.from_pretrained(model_folder, dtype="float32", calibration=saved)
    assert again.calibration == fresh.calibration
    assert_same_scores(again.check(*JAWS), fresh.check(*JAWS))
    assert "What follows" not in saved.read_text()


def test_a_failed_save_keeps_the_old_file(fresh, saved, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(CalibrationError, match="No space"):
        fresh.calibrate(good_examples(), 0.3, progress=False).save(saved)
    assert (saved.read_bytes(), list(saved.parent.iterdir())) == (before, [saved])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:-30], "damaged"),
        (lambda text: text.replace('"false_alarms": 0.1', '"false_alarms": 0.2'), "damaged"),
        (lambda text: "[]", "damaged"),
        (lambda text: text.replace('"format_version": 2', '"format_version": 3'), "Upgrade"),
    ],
)
def test_a_damaged_or_newer_file_is_refused(saved, change, message):
    saved.write_text(change(saved.read_text()))
    with pytest.raises(CalibrationError, match=message):
        Calibration.load(saved)


def test_a_calibration_is_bound_to_its_model_and_settings(saved, tokenizer):
    with pytest.raises(CalibrationError, match="another model"):
        EPGSDetector(tiny_model(initializer_range=0.1), tokenizer, calibration=saved)
    for option in ({"masker": "whole"}, {"thorough": True}, {"location": "lm_head"}):
        with pytest.raises(CalibrationError, match=next(iter(option))):
            EPGSDetector(tiny_model(), tokenizer, calibration=saved, **option)

    model = tiny_model()
    detector = EPGSDetector(model, tokenizer, calibration=saved)
    get_peft_model(model, LoraConfig(target_modules=["q_proj"]))
    with pytest.raises(CalibrationError, match="adapters"):
        detector.check(*JAWS)
    assert detector.check_batch([JAWS[0]], [JAWS[1]])[0].kind == "error"
    detector.calibrate(good_examples(), progress=False)
    assert detector.check(*JAWS).calibration.guaranteed


def test_a_file_of_format_version_1_opens_whole_and_means_the_same(smol):
    content = json.loads(VERSION_1.read_text())
    del content["checksum"]
    loaded = Calibration.load(VERSION_1).model_dump(mode="json")
    for role, old in content.pop("heads").items():
        new = loaded["heads"][role]
        assert new["intercept"] == old["intercept"]
        for part in ("terms", "probes"):  # under their new names
            assert list(new[part].values()) == list(old[part].values())
    for name in ("info", "binding"):
        assert content.pop(name).items() <= loaded[name].items()
    assert (content | {"format_version": 2}).items() <= loaded.items()
    detector = EPGSDetector(*smol, thorough=True, calibration=VERSION_1)
    answer = "Ridley Scott made Jaws. He was born in Lima."
    risks = [span.risk for span in detector.check(JAWS[0], answer).spans]
    assert risks == pytest.approx([0.94804, 0.0022869, 0.30899, 0.87722], rel=1e-3)


def test_the_command_reads_a_spreadsheet_reports_and_plots(model_folder, tmp_path):
    lines = [f"{e['prompt']};{e['answer']};{e['correct']}" for e in word_examples(range(100))]
    table = tmp_path / "cities.csv"
    table.write_text("\n".join(["Our examples", "Prompt;Answer;Correct", *lines]))
    result = run_command("calibrate", table, "--model", model_folder, "--plot", tmp_path / "p.svg")
    assert all(name in result.stdout for name in ("AUROC", "catch rate", "false alarms"))
    assert all(title in (tmp_path / "p.svg").read_text() for title in ("ROC", "Reliability"))
    options = ["--model", model_folder, "--calibration", tmp_path / "cities.calibration.json"]
    verdict = json.loads(run_command("check", *JAWS, *options, "--json").stdout)
    assert (verdict["calibration"]["name"], verdict["calibration"]["guaranteed"]) == (
        "cities",
        True,
    )

    table.write_text("prompt,answer,correct\nWho?,Me,true\nWho?,You,perhaps\n")
    assert "Row 3" in run_command("calibrate", table, "--model", "not/loaded").stderr
    assert "would overwrite" in run_command("calibrate", table, "--output", table).stderr
