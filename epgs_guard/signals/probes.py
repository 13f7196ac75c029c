"""Small fitted networks that score each token of a statement, from either model's insides."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from epgs_guard.engine.identity import Weights
from epgs_guard.engine.readings import Contrasted
from epgs_guard.grounding.verifier import DEFAULT_VERIFIER

# A file is named after its reader's fingerprint, or "verifier".
PROBES = Path(__file__).with_name("fitted")
# In standard deviations. A few of a model's units can be far off on text that is new to the probe.
MAX_INPUT = 6


class TokenProbe(NamedTuple):
    centre: np.ndarray
    scale: np.ndarray
    inner: np.ndarray
    inner_bias: np.ndarray
    outer: np.ndarray
    outer_bias: np.ndarray

    def log_odds(self, inputs: np.ndarray) -> np.ndarray:
        """A row for each token, and a column for each kind of error."""
        standard = ((inputs - self.centre) / self.scale).clip(-MAX_INPUT, MAX_INPUT)
        hidden = standard @ self.inner + self.inner_bias
        return np.asarray((hidden * ndtr(hidden)) @ self.outer + self.outer_bias)


class Probes(NamedTuple):
    reader: TokenProbe | None
    verifier: TokenProbe | None


def probes_for(weights: Weights, verifier: object) -> Probes:
    reader = _shipped(weights.fingerprint) or _shipped(weights.fingerprint_in_bfloat16)
    return Probes(reader, _shipped("verifier") if verifier == DEFAULT_VERIFIER else None)


def reader_inputs(read: Contrasted) -> np.ndarray:
    return np.column_stack(
        [
            read.states,
            np.sqrt(read.attention),
            np.log1p(read.nll),
            np.log1p(read.entropy),
            np.log1p(read.nll - read.best_nll),
            np.log(read.gradient_norm + 0.01),
            (read.nll[:, 1] - read.nll[:, 0]).clip(-6, 10),
            read.error_cosine,
            read.state_cosine,
            read.error_cosine * read.state_cosine,
        ]
    )


@cache
def _shipped(name: str) -> TokenProbe | None:
    if not (path := PROBES / f"{name}.npz").exists():
        return None
    with np.load(path) as stored:
        return TokenProbe(*(stored[field].astype(np.float32) for field in TokenProbe._fields))
