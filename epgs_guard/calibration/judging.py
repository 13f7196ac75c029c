"""Evidence and a calibration → a verdict."""

import math

from epgs_guard.calibration.features import WeighedClaim, sentences_of
from epgs_guard.calibration.head import Calibration, Head
from epgs_guard.evidence import Evidence
from epgs_guard.verdict import Kind, Span, Verdict

# The model "would say it again" when its masked words are more likely than not.
STUBBORN_NLL = math.log(2)


def answer_risk(evidence: Evidence, head: Head) -> float:
    """An answer is as risky as its riskiest sentence."""
    return max(head.risk(sentence) for sentence in sentences_of(evidence))


def judge(answer: str, evidence: Evidence, calibration: Calibration) -> Verdict:
    head, threshold = calibration.head, calibration.info.threshold
    risk = answer_risk(evidence, head)
    flagged = risk > threshold
    kind: Kind = "reliable"
    if flagged:
        kind = "stubborn" if evidence.signals.nll < STUBBORN_NLL else "transient"

    span_risks = [min(span_risk, risk) for span_risk in _span_risks(evidence, head)]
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


def _span_risks(evidence: Evidence, head: Head) -> list[float]:
    risks = [0.0] * len(evidence.spans)
    for sentence in sentences_of(evidence):
        by_span: dict[int, list[WeighedClaim]] = {}
        for claim in sentence.claims:
            by_span.setdefault(claim.span, []).append(claim)
        for span, claims in by_span.items():
            risks[span] = max(risks[span], head.risk(sentence._replace(claims=claims)))
    return risks
