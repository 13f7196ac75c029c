"""Evidence and a calibration → a verdict."""

import math
from collections.abc import Iterator, Sequence

from epgs_guard.claims.small_talk import Segment
from epgs_guard.inputs.spans import Bounds, overlapping
from epgs_guard.risk.calibration import Calibration
from epgs_guard.risk.head import ScoredSentence, riskiest, scored_sentences
from epgs_guard.signals.grounded import AnyEvidence, AnySentence, GroundedSentence
from epgs_guard.signals.sentences import ScoredClaim, SentenceEvidence
from epgs_guard.verdict import Citation, Kind, Sentence, Span, Verdict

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


def verdict_for(evidence: AnyEvidence, calibration: Calibration) -> Verdict:
    scored = scored_sentences(evidence, calibration.heads)
    if calibration.info.score == "epgs":  # The paper's score is of all sentences together.
        shared = calibration.score(evidence)
        scored = [one._replace(log_odds=shared) for one in scored]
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
    risk, sentence = calibration.risk(scored.log_odds), scored.sentence
    if risk <= calibration.info.threshold:
        return risk, "reliable"
    if isinstance(sentence, GroundedSentence):
        is_contradicted = calibration.heads["contradiction"].log_odds(sentence) > 0
        return risk, "contradicted" if is_contradicted else "unsupported"
    return risk, "stubborn" if would_repeat(sentence) else "transient"


def _unscored(answer: str, part: Segment) -> Sentence:
    (start, end), kind = part.bounds, part.unscored or "no_claims"
    return Sentence(start=start, end=end, text=answer[start:end], kind=kind)


def _sentences(
    evidence: AnyEvidence, scored: Sequence[ScoredSentence], calibration: Calibration
) -> Iterator[Sentence]:
    """By where the claims stand, since a masker's span may lie anywhere."""
    bounds = [part.bounds for part in evidence.sentences]
    within: list[list[ScoredSentence]] = [[] for _ in bounds]
    for one in scored:
        for place in _places(one.sentence):
            for index in overlapping(bounds, place):
                within[index].append(one)
    for part, own in zip(evidence.sentences, within, strict=True):
        sentence = _unscored(evidence.answer, part)
        if own:
            risk, kind = _risk_and_kind(deciding := riskiest(own), calibration)
            changes = {"risk": risk, "kind": kind, "flagged": kind != "reliable"}
            cited = {"citations": _citations(deciding.sentence, kind)}
            sentence = sentence.model_copy(update=changes | cited)
        yield sentence


def _places(sentence: AnySentence) -> list[Bounds]:
    if isinstance(sentence, GroundedSentence):
        return [sentence.bounds]
    return [scored.claim.bounds for scored in sentence.claims]


def _citations(sentence: AnySentence, kind: Kind) -> tuple[Citation, ...]:
    """What is unsupported has none, unless the sources at least speak of the same things."""
    if isinstance(sentence, GroundedSentence) and (kind != "unsupported" or sentence.shares_words):
        return sentence.citations
    return ()


def _spans(
    evidence: AnyEvidence, scored: Sequence[ScoredSentence], calibration: Calibration, most: float
) -> Iterator[Span]:
    """`most` is the answer's risk."""
    risks = [most if calibration.info.score == "epgs" else 0.0] * len(evidence.spans)
    for one in scored:
        for span, log_odds in _odds_of_spans(one, evidence.spans, calibration):
            risks[span] = max(risks[span], min(calibration.risk(log_odds), most))
    # Doubts can add up to a flag that no span earns alone. The riskiest one then carries it.
    threshold, highest = calibration.info.threshold, max(risks)
    for (start, end), risk in zip(evidence.spans, risks, strict=True):
        flagged = most > threshold and (risk > threshold or risk == highest)
        text = evidence.answer[start:end]
        yield Span(start=start, end=end, text=text, risk=risk, flagged=flagged)


def _odds_of_spans(
    scored: ScoredSentence, spans: Sequence[Bounds], calibration: Calibration
) -> Iterator[tuple[int, float]]:
    sentence = scored.sentence
    if isinstance(sentence, GroundedSentence):
        own = sentence.bounds
        reliefs = {
            span: sentence.relief[slice(*spans[span].within(own).shifted(-own.start))].min()
            for span in overlapping(spans, own)
        }
        least = min(reliefs.values())
        yield from ((span, scored.log_odds - relief + least) for span, relief in reliefs.items())
        return
    by_span: dict[int, list[ScoredClaim]] = {}
    for claim in sentence.claims:
        by_span.setdefault(claim.claim.span, []).append(claim)
    for span, claims in by_span.items():
        yield span, calibration.heads[sentence.role].log_odds_of_part(sentence, claims)
