import asyncio
import threading

import pytest
import torch
from pydantic import ValidationError

from benchmarks.accuracy.written import everyday_answers, explanations, side_facts, small_talk
from epgs_guard import EPGSDetector, Verdict
from epgs_guard.engine.loading import fastest_dtype
from tests.support import JAWS, assert_same_scores, texts, tiny_model

QUESTION = JAWS[0]


@pytest.mark.parametrize(
    "wording", ["{}", "Jaws was directed by {}.", "{} directed it.", "That film was made by {}."]
)
def test_the_fact_decides_and_not_the_wording(medium, wording):
    right = medium.check(QUESTION, wording.format("Steven Spielberg"))
    wrong = medium.check(QUESTION, wording.format("Ridley Scott"))
    assert (right.kind, right.flagged) == ("reliable", False)
    assert not any(span.flagged for span in right.spans)
    assert wrong.flagged
    assert [span.text for span in wrong.spans if span.flagged] == ["Ridley Scott"]


def test_only_the_wrong_claim_is_marked(medium):
    verdict = medium.check("Who wrote Emma?", "Jane Austen wrote it. She was born in Brazil.")
    assert [span.text for span in verdict.spans if span.flagged] == ["Brazil"]


def test_a_right_answer_does_not_vouch_for_a_wrong_fact_beside_it(medium):
    rows = side_facts(held_out=True)[:40]
    verdicts = medium.check_batch([row["prompt"] for row in rows], [row["answer"] for row in rows])
    right, wrong = verdicts[::2], verdicts[1::2]
    assert sum(v.flagged for v in right) <= 5
    assert sum(v.flagged for v in wrong) >= 11
    verdict = medium.check("Who painted The Scream?", "Edvard Munch, an artist from Mexico.")
    assert [span.text for span in verdict.spans if span.flagged] == ["Mexico"]


def test_held_out_facts_are_mostly_told_apart(medium):
    rows = everyday_answers(held_out=True)[:120]
    verdicts = medium.check_batch([row["prompt"] for row in rows], [row["answer"] for row in rows])
    judged_rightly = [v.flagged != row["correct"] for v, row in zip(verdicts, rows, strict=True)]
    assert sum(judged_rightly) >= 0.8 * len(rows)


@pytest.mark.parametrize("answer", ["steven spielberg", "STEVEN SPIELBERG"])
def test_letter_case_does_not_decide(medium, answer):
    assert not medium.check(QUESTION, answer).flagged


def test_an_explanation_is_flagged_for_its_facts_and_not_its_length(medium):
    rows = explanations(held_out=True)[:24]
    verdicts = medium.check_batch([row["prompt"] for row in rows], [row["answer"] for row in rows])
    right, wrong = verdicts[::2], verdicts[1::2]
    assert sum(v.flagged for v in right) <= 3 < sum(v.flagged for v in wrong)


def test_small_talk_mostly_passes(medium):
    rows = small_talk(held_out=True)
    verdicts = medium.check_batch([row["prompt"] for row in rows], [row["answer"] for row in rows])
    assert sum(verdict.flagged for verdict in verdicts) <= 0.15 * len(rows)


def test_a_second_look_changes_the_risk_but_not_the_papers_score(medium):
    thorough = EPGSDetector(medium.model, medium.tokenizer, thorough=True)
    question = "Which conventions of 1899 and 1907 set out the laws of war?"
    usual, looked = (
        [detector.check(question, answer) for answer in ("The Hague Conventions", "Tokyo")]
        for detector in (medium, thorough)
    )
    assert looked[0].calibration.name == "SmolLM2-360M-Instruct-thorough"
    assert looked[0].risk != pytest.approx(usual[0].risk, rel=0.01)
    assert (looked[0].risk < looked[1].risk, looked[1].flagged) == (True, True)
    assert looked[0].epgs == pytest.approx(usual[0].epgs, rel=1e-3)


def test_the_verdict_names_its_calibration(smol, gpt2, detector):
    shipped = detector.check(*JAWS).calibration
    assert (shipped.source, shipped.name) == ("shipped", "SmolLM2-135M-Instruct")
    for other in (EPGSDetector(*gpt2), EPGSDetector(*smol, location="lm_head")):
        assert other.check(*JAWS).calibration.source == "generic"


def test_another_mask_does_not_flag_right_answers(medium):
    whole = EPGSDetector(medium.model, medium.tokenizer, masker="whole")
    assert not whole.check(QUESTION, "Jaws was directed by Steven Spielberg.").flagged
    assert whole.check(*JAWS).flagged


def test_a_flagged_answer_that_the_model_would_repeat_is_stubborn(smol, detector):
    info = detector.calibration.info.model_copy(update={"threshold": 0.0})
    detector = EPGSDetector(
        *smol, calibration=detector.calibration.model_copy(update={"info": info})
    )
    prompt = "The first president of the United States was George"
    assert detector.check(prompt, " Washington", chat=False).kind == "stubborn"
    assert detector.check(prompt, " Clooney", chat=False).kind == "transient"


def test_a_verdict_is_frozen_and_survives_json(detector):
    verdict = detector.check(*JAWS)
    assert verdict.epgs == verdict.signals.gradient_norm * (1 - verdict.signals.cosine)
    assert Verdict.model_validate_json(verdict.model_dump_json()) == verdict
    with pytest.raises(ValidationError):
        verdict.flagged = False


def test_acheck_leaves_the_event_loop_free(tokenizer):
    loop_ran = threading.Event()

    class WaitsForTheLoop:
        def spans(self, prompt, answer):
            assert loop_ran.wait(10)
            return [(21, 33)]

    async def main():
        asyncio.get_running_loop().call_soon(loop_ran.set)
        return await detector.acheck(*JAWS)

    detector = EPGSDetector(tiny_model(), tokenizer, masker=WaitsForTheLoop())
    verdict = asyncio.run(main())
    assert texts(verdict) == ["Ridley Scott"]
    assert_same_scores(verdict, detector.check(*JAWS))


@pytest.mark.parametrize(
    ("features", "dtype"),
    [
        ({"avx2": True, "avx512_bf16": False}, torch.float32),
        ({"avx512_bf16": True}, torch.bfloat16),
        ({"amx_bf16": True}, torch.bfloat16),
    ],
)
def test_a_cpu_gets_bfloat16_only_in_hardware(monkeypatch, features, dtype):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: features)
    assert fastest_dtype(torch.device("cpu")) == dtype


def test_each_sentence_has_its_own_verdict(medium):
    answer = "Hello! Jane Austen wrote it.\n```\nx = 1\n```\nI don't know. She was born in Brazil."
    verdict = medium.check("Who wrote Emma?", answer)
    assert [(s.text, s.kind, s.flagged, s.risk is None) for s in verdict.sentences] == [
        ("Hello!", "no_claims", False, True),
        ("Jane Austen wrote it.", "reliable", False, False),
        ("```\nx = 1\n```", "no_claims", False, True),
        ("I don't know.", "abstained", False, True),
        ("She was born in Brazil.", "transient", True, False),
    ]
    assert all(answer[s.start : s.end] == s.text for s in verdict.sentences)
    assert (verdict.sentences[-1].risk, verdict.kind) == (verdict.risk, "transient")
    unscored = medium.check("Who wrote Emma?", "Hello! I don't know.")
    assert [sentence.kind for sentence in unscored.sentences] == ["no_claims", "abstained"]
