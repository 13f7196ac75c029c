"""The engine's measurement of a plan, arranged by claim."""

import math

from pydantic import ValidationError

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


class Evidence(Result):
    """All that a calibration sees of an answer."""

    model_fingerprint: str
    signals: Signals
    # The length of the vector of 1 - p over the masked tokens: the error that the gradient scales.
    residual: float
    spans: list[Bounds]
    claims: list[ClaimEvidence]

    @property
    def epgs(self) -> float:
        return self.signals.gradient_norm * (1 - self.signals.cosine)


def gather_evidence(plan: Plan, measurement: Measurement, model_fingerprint: str) -> Evidence:
    if not all(math.isfinite(value) for row in measurement.inner_products for value in row):
        raise CheckError("The gradient overflowed. Load the model in bfloat16 or float32.")
    clean = measurement.tokens[0]
    at_position = dict(zip(plan.clean.targets, clean, strict=True))
    framed = dict(enumerate(measurement.tokens[1 + len(plan.perturbed) :]))
    try:
        return Evidence(
            model_fingerprint=model_fingerprint,
            signals=_signals(measurement, len(plan.perturbed)),
            residual=math.hypot(*(math.expm1(-token.nll) for token in clean)),
            spans=plan.spans,
            claims=[
                ClaimEvidence(
                    span=planned.span,
                    sentence=planned.claim.sentence,
                    is_name=planned.claim.is_name,
                    in_place=[at_position[position] for position in planned.positions],
                    framed=framed.get(number),
                )
                for number, planned in enumerate(plan.claims)
            ],
        )
    except ValidationError as error:
        raise CheckError("The logits overflowed. Load the model in bfloat16 or float32.") from error


def _signals(measurement: Measurement, draws: int) -> Signals:
    products, clean = measurement.inner_products, measurement.tokens[0]
    norms = [math.sqrt(max(products[i][i], 0)) for i in range(1 + draws)]
    # As in the paper's code, the draw with the lowest score counts.
    cosine, draw = max(
        (products[0][i] / (max(norms[0], MIN_NORM) * max(norms[i], MIN_NORM)), i)
        for i in range(1, 1 + draws)
    )
    return Signals(
        gradient_norm=norms[0],
        perturbed_gradient_norm=norms[draw],
        cosine=min(max(cosine, -1), 1),
        nll=sum(token.nll for token in clean),
        max_nll=max(token.nll for token in clean),
        perturbed_nll=sum(token.nll for token in measurement.tokens[draw]),
        entropy=sum(token.entropy for token in clean) / len(clean),
        tokens=len(clean),
    )
