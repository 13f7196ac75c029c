"""Evidence and a calibration → a verdict."""

import math

from epgs_guard.risk.calibration import Calibration
from epgs_guard.risk.head import riskiest_sentence
from epgs_guard.signals.evidence import Evidence
from epgs_guard.signals.features import WeighedClaim, sentences_of
from epgs_guard.verdict import Kind, Span, Verdict

# Above this probability, 4 of 5 samples are more likely than not to repeat the facts.
REPEATED = 0.69


def would_repeat(evidence: Evidence, calibration: Calibration) -> bool:
    _, sentence = riskiest_sentence(evidence, calibration.heads)
    return math.exp(-sentence.fact_nll) > REPEATED


def verdict_for(answer: str, evidence: Evidence, calibration: Calibration) -> Verdict:
    threshold = calibration.info.threshold
    risk = calibration.risk(calibration.score(evidence))
    flagged = risk > threshold
    kind: Kind = "reliable"
    if flagged:
        kind = "stubborn" if would_repeat(evidence, calibration) else "transient"

    span_risks = [min(span_risk, risk) for span_risk in _span_risks(evidence, calibration)]
    # Doubts can add up to a flag that no span earns alone. The riskiest one then carries it.
    riskiest = max(span_risks)
    return Verdict(
        answer=answer,
        kind=kind,
        flagged=flagged,
        risk=risk,
        epgs=evidence.epgs,
        signals=evidence.signals,
        spans=tuple(
            Span(
                start=span.start,
                end=span.end,
                text=span.of(answer),
                risk=span_risk,
                flagged=flagged and (span_risk > threshold or span_risk == riskiest),
            )
            for span, span_risk in zip(evidence.spans, span_risks, strict=True)
        ),
        calibration=calibration.info,
    )


def _span_risks(evidence: Evidence, calibration: Calibration) -> list[float]:
    if calibration.info.score == "epgs":  # That score is of all spans together.
        return [calibration.risk(calibration.score(evidence))] * len(evidence.spans)
    risks = [0.0] * len(evidence.spans)
    for sentence in sentences_of(evidence):
        by_span: dict[int, list[WeighedClaim]] = {}
        for weighed in sentence.claims:
            by_span.setdefault(weighed.claim.span, []).append(weighed)
        for span, claims in by_span.items():
            log_odds = calibration.heads[sentence.role].log_odds(sentence._replace(claims=claims))
            risks[span] = max(risks[span], calibration.risk(log_odds))
    return risks
