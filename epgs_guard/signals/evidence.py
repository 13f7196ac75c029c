"""What was measured of one answer, in a form that can be stored."""

import math
from itertools import chain
from typing import NamedTuple, Self

import numpy as np
from pydantic import ConfigDict

from epgs_guard.claims.small_talk import Segment
from epgs_guard.engine.readings import Measurement, TokenScore
from epgs_guard.errors import CheckError
from epgs_guard.inputs.spans import Bounds
from epgs_guard.signals.conditions import Conditions
from epgs_guard.verdict import Result, Signals

# The paper's guard against dividing by a vanished gradient.
MIN_NORM = 1e-8


class Scores(NamedTuple):
    """Some tokens' scores, and the hidden state after them."""

    tokens: list[TokenScore]
    state: np.ndarray | None

    @property
    def nll(self) -> float:
        return sum(token.nll for token in self.tokens)


class Observation(Result):
    """The results of one job."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    tokens: list[list[TokenScore]]  # for each reading
    inner_products: list[list[float]]
    packed_states: list[bytes]  # each scaled to length 1, in float32

    @classmethod
    def of(cls, measurement: Measurement) -> Self:
        states = [] if measurement.states is None else list(measurement.states)
        numbers = chain(*measurement.inner_products, *chain(*measurement.tokens))
        if not (all(map(math.isfinite, numbers)) and np.isfinite(states).all()):
            raise CheckError.overflow()
        return cls(
            tokens=measurement.tokens,
            inner_products=measurement.inner_products,
            packed_states=[(s / max(float(np.linalg.norm(s)), MIN_NORM)).tobytes() for s in states],
        )

    def state(self, row: int) -> np.ndarray | None:
        return np.frombuffer(self.packed_states[row], np.float32) if self.packed_states else None

    @property
    def scores(self) -> Scores:
        """Of the first reading."""
        return Scores(self.tokens[0], self.state(0))


class ClaimEvidence(Result):
    bounds: Bounds
    span: int
    sentence: int  # among those that claim something
    is_name: bool
    is_echo: bool  # whether it only repeats the question
    tokens: list[int]  # indices among the masked tokens


class Evidence(Result):
    """All that a calibration sees of an answer. Offsets are into `answer`."""

    answer: str
    conditions: Conditions
    signals: Signals
    sentences: list[Segment]
    spans: list[Bounds]
    claims: list[ClaimEvidence]
    is_short_answer: bool
    has_foreign_reasoning: bool
    observations: dict[str, dict[str, Observation]]  # by a need's name, and its job's key

    @property
    def epgs(self) -> float:
        return self.signals.gradient_norm * (1 - self.signals.cosine)
