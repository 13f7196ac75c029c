"""Evidence and a calibration → a verdict."""

import math
from collections.abc import Iterator, Sequence

from epgs_guard.claims.small_talk import Segment
from epgs_guard.inputs.spans import overlapping
from epgs_guard.risk.calibration import Calibration
from epgs_guard.risk.head import ScoredSentence, riskiest, scored_sentences
from epgs_guard.signals.evidence import Evidence
from epgs_guard.signals.sentences import ScoredClaim, SentenceEvidence
from epgs_guard.verdict import Kind, Sentence, Span, Verdict

# Above this probability, 4 of 5 samples are more likely than not to repeat the facts.
REPEATED = 0.69


def would_repeat(sentence: SentenceEvidence) -> bool:
    return math.exp(-sentence.fact_nll) > REPEATED


def unscored_verdict(answer: str, parts: Sequence[Segment]) -> Verdict:
    abstains = any(part.unscored == "abstained" for part in parts)
    return Verdict(
        answer=answer,
        kind="abstained" if abstains else "no_claims",
        flagged=False,
        sentences=tuple(_unscored(answer, part) for part in parts),
    )


def verdict_for(evidence: Evidence, calibration: Calibration) -> Verdict:
    scored = scored_sentences(evidence, calibration.heads)
    risk, kind = _risk_and_kind(riskiest(scored), calibration)
    return Verdict(
        answer=evidence.answer,
        kind=kind,
        flagged=kind != "reliable",
        risk=risk,
        epgs=evidence.epgs,
        signals=evidence.signals,
        spans=tuple(_spans(evidence, scored, calibration, risk)),
        sentences=tuple(_sentences(evidence, scored, calibration)),
        calibration=calibration.info_under(evidence.conditions),
    )


def _risk_and_kind(scored: ScoredSentence, calibration: Calibration) -> tuple[float, Kind]:
    # The paper's score is of all sentences together.
    is_shared = calibration.info.score == "epgs"
    sentence = scored.sentence
    risk = calibration.risk(calibration.score(sentence.whole) if is_shared else scored.log_odds)
    if risk <= calibration.info.threshold:
        return risk, "reliable"
    return risk, "stubborn" if would_repeat(sentence) else "transient"


def _unscored(answer: str, part: Segment) -> Sentence:
    (start, end), kind = part.bounds, part.unscored or "no_claims"
    return Sentence(start=start, end=end, text=answer[start:end], kind=kind)


def _sentences(
    evidence: Evidence, scored: Sequence[ScoredSentence], calibration: Calibration
) -> Iterator[Sentence]:
    """By where the claims stand, since a masker's span may lie anywhere."""
    bounds = [part.bounds for part in evidence.sentences]
    within: list[list[ScoredSentence]] = [[] for _ in bounds]
    for one in scored:
        for claim in one.sentence.claims:
            for index in overlapping(bounds, claim.claim.bounds):
                within[index].append(one)
    for part, own in zip(evidence.sentences, within, strict=True):
        sentence = _unscored(evidence.answer, part)
        if own:
            risk, kind = _risk_and_kind(riskiest(own), calibration)
            changes = {"risk": risk, "kind": kind, "flagged": kind != "reliable"}
            sentence = sentence.model_copy(update=changes)
        yield sentence


def _spans(
    evidence: Evidence, scored: Sequence[ScoredSentence], calibration: Calibration, most: float
) -> Iterator[Span]:
    """`most` is the answer's risk."""
    if calibration.info.score == "epgs":
        risks = [most] * len(evidence.spans)
    else:
        risks = [min(risk, most) for risk in _span_risks(evidence, scored, calibration)]
    # Doubts can add up to a flag that no span earns alone. The riskiest one then carries it.
    threshold, highest = calibration.info.threshold, max(risks)
    for (start, end), risk in zip(evidence.spans, risks, strict=True):
        flagged = most > threshold and (risk > threshold or risk == highest)
        text = evidence.answer[start:end]
        yield Span(start=start, end=end, text=text, risk=risk, flagged=flagged)


def _span_risks(
    evidence: Evidence, scored: Sequence[ScoredSentence], calibration: Calibration
) -> list[float]:
    risks = [0.0] * len(evidence.spans)
    for _, sentence in scored:
        by_span: dict[int, list[ScoredClaim]] = {}
        for claim in sentence.claims:
            by_span.setdefault(claim.claim.span, []).append(claim)
        for span, claims in by_span.items():
            log_odds = calibration.heads[sentence.role].log_odds_of_part(sentence, claims)
            risks[span] = max(risks[span], calibration.risk(log_odds))
    return risks
