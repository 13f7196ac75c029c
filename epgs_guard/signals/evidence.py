"""The engine's measurement of a plan, arranged by claim."""

import math
from collections.abc import Sequence
from itertools import chain

import numpy as np
from pydantic import ConfigDict

from epgs_guard.engine.readings import Measurement, TokenScore
from epgs_guard.errors import CheckError
from epgs_guard.inputs.spans import Bounds
from epgs_guard.signals.plan import Plan
from epgs_guard.verdict import Result, Signals

# The paper's guard against dividing by a vanished gradient.
MIN_NORM = 1e-8


class Scores(Result):
    """Some tokens' scores, and the hidden state after them."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    tokens: list[TokenScore]
    packed_state: bytes | None  # scaled to length 1, in float32

    @property
    def nll(self) -> float:
        return sum(token.nll for token in self.tokens)

    @property
    def state(self) -> np.ndarray | None:
        return np.frombuffer(self.packed_state, np.float32) if self.packed_state else None


class ClaimEvidence(Result):
    span: int
    sentence: int
    is_name: bool
    is_echo: bool
    in_place: Scores
    framed: Scores | None


class Opening(Result):
    """What is measured only of an opening sentence that answers a short question."""

    gradient_norm: float
    # The length of the vector of 1 - p over its masked tokens: the error that the gradient scales.
    residual: float
    # The question's words as they were asked, and as they read after the answer. Or empty.
    second_look: list[Scores]


class Evidence(Result):
    """All that a calibration sees of an answer."""

    model_fingerprint: str
    signals: Signals
    opening: Opening | None
    spans: list[Bounds]
    claims: list[ClaimEvidence]

    @property
    def epgs(self) -> float:
        return self.signals.gradient_norm * (1 - self.signals.cosine)


def gather_evidence(
    plan: Plan, measurements: Sequence[Measurement], model_fingerprint: str
) -> Evidence:
    """`measurements` has one entry for each of `plan.jobs`."""
    if not all(map(_is_finite, measurements)):
        raise CheckError.overflow()
    rest = iter(measurements)
    masked = next(rest)
    opening = masked if plan.opening is plan.masked else plan.opening and next(rest)
    framed = {
        number: min([_read(next(rest)) for _ in spellings], key=lambda read: read.nll)
        for number, spellings in enumerate(plan.framed)
    }
    second_look = [_read(next(rest)) for _ in plan.second_look]
    at_position = dict(zip(plan.masked[0].targets, masked.tokens[0], strict=True))
    return Evidence(
        model_fingerprint=model_fingerprint,
        signals=_signals(masked),
        opening=_opening(opening, second_look) if isinstance(opening, Measurement) else None,
        spans=plan.spans,
        claims=[
            ClaimEvidence(
                span=span,
                sentence=claim.sentence,
                is_name=claim.is_name,
                is_echo=plan.echoes[number],
                in_place=Scores(
                    tokens=[at_position[position] for position in positions],
                    packed_state=_packed_state(masked, number),
                ),
                framed=framed.get(number),
            )
            for number, (claim, span, positions) in enumerate(plan.claims)
        ],
    )


def _is_finite(measurement: Measurement) -> bool:
    numbers = chain(*measurement.inner_products, *chain(*measurement.tokens))
    states = measurement.states
    return all(map(math.isfinite, numbers)) and (states is None or np.isfinite(states).all())


def _read(measurement: Measurement) -> Scores:
    return Scores(tokens=measurement.tokens[0], packed_state=_packed_state(measurement, 0))


def _packed_state(measurement: Measurement, row: int) -> bytes | None:
    if measurement.states is None or not len(measurement.states):
        return None
    state = measurement.states[row]
    return bytes((state / max(float(np.linalg.norm(state)), MIN_NORM)).tobytes())


def _opening(measurement: Measurement, second_look: list[Scores]) -> Opening:
    return Opening(
        gradient_norm=_signals(measurement).gradient_norm,
        residual=math.hypot(*(math.expm1(-token.nll) for token in measurement.tokens[0])),
        second_look=second_look,
    )


def _signals(measurement: Measurement) -> Signals:
    products, clean = measurement.inner_products, measurement.tokens[0]
    norms = [math.sqrt(max(products[i][i], 0)) for i in range(len(products))]
    # As in the paper's code, the draw with the lowest score counts.
    cosine, draw = max(
        (
            (products[0][i] / (max(norms[0], MIN_NORM) * max(norms[i], MIN_NORM)), i)
            for i in range(1, len(products))
        ),
        default=(1, 0),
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
