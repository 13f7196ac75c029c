"""The engine's measurement of a plan, arranged by claim."""

import math
from collections.abc import Sequence
from itertools import chain

from epgs_guard.engine.readings import Measurement, TokenScore
from epgs_guard.errors import CheckError
from epgs_guard.planning import Plan
from epgs_guard.text.spans import Bounds
from epgs_guard.verdict import Result, Signals

# The paper's guard against dividing by a vanished gradient.
MIN_NORM = 1e-8


class ClaimEvidence(Result):
    span: int
    sentence: int
    is_name: bool
    in_place: list[TokenScore]
    framed: list[TokenScore] | None


class Opening(Result):
    """What is measured of the opening sentence alone, which is what heads are fitted on."""

    gradient_norm: float
    cosine: float
    # The length of the vector of 1 - p over those tokens: the error that the gradient scales.
    residual: float
    # The hidden state after the key claim, scaled to length 1.
    state: list[float] | None


class Evidence(Result):
    """All that a calibration sees of an answer."""

    model_fingerprint: str
    signals: Signals
    opening: Opening | None  # None for a later sentence of a stream
    spans: list[Bounds]
    claims: list[ClaimEvidence]

    @property
    def epgs(self) -> float:
        return self.signals.gradient_norm * (1 - self.signals.cosine)


def gather_evidence(
    plan: Plan, measurements: Sequence[Measurement], model_fingerprint: str
) -> Evidence:
    """`measurements` has one entry for each of `plan.jobs`."""
    numbers = (
        number
        for measurement in measurements
        for row in (
            *measurement.inner_products,
            *chain(*measurement.tokens),
            measurement.state or [],
        )
        for number in row
    )
    if not all(map(math.isfinite, numbers)):
        raise CheckError("The model's numbers overflowed. Load it in bfloat16 or float32.")
    compared = measurements[: len(measurements) - len(plan.framed)]
    framed = {number: m.tokens[0] for number, m in enumerate(measurements[len(compared) :])}
    at_position = dict(zip(plan.masked[0].targets, compared[0].tokens[0], strict=True))
    return Evidence(
        model_fingerprint=model_fingerprint,
        signals=_signals(compared[0]),
        opening=_opening(compared[-1], measurements[len(compared) :]) if plan.opening else None,
        spans=plan.spans,
        claims=[
            ClaimEvidence(
                span=masked.span,
                sentence=masked.claim.sentence,
                is_name=masked.claim.is_name,
                in_place=[at_position[position] for position in masked.positions],
                framed=framed.get(number),
            )
            for number, masked in enumerate(plan.claims)
        ],
    )


def _opening(in_place: Measurement, framed: Sequence[Measurement]) -> Opening:
    signals = _signals(in_place)
    state = min(framed, key=lambda m: total_nll(m.tokens[0]), default=in_place).state
    length = max(math.hypot(*state or []), MIN_NORM)
    return Opening(
        gradient_norm=signals.gradient_norm,
        cosine=signals.cosine,
        residual=math.hypot(*(math.expm1(-token.nll) for token in in_place.tokens[0])),
        state=state and [value / length for value in state],
    )


def total_nll(tokens: Sequence[TokenScore]) -> float:
    return sum(token.nll for token in tokens)


def _signals(measurement: Measurement) -> Signals:
    products, clean = measurement.inner_products, measurement.tokens[0]
    norms = [math.sqrt(max(products[i][i], 0)) for i in range(len(products))]
    # As in the paper's code, the draw with the lowest score counts.
    cosine, draw = max(
        (products[0][i] / (max(norms[0], MIN_NORM) * max(norms[i], MIN_NORM)), i)
        for i in range(1, len(products))
    )
    return Signals(
        gradient_norm=norms[0],
        perturbed_gradient_norm=norms[draw],
        cosine=min(max(cosine, -1), 1),
        nll=total_nll(clean),
        max_nll=max(token.nll for token in clean),
        perturbed_nll=total_nll(measurement.tokens[draw]),
        entropy=sum(token.entropy for token in clean) / len(clean),
        tokens=len(clean),
    )
