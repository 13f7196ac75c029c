"""What the engine is asked to measure, and what it gives back."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


@dataclass(frozen=True)
class Noise:
    """Gaussian noise on the prompt's embeddings, fixed by seed and position."""

    sigma: float
    relative: bool
    last_tokens: int | None
    seed: int


@dataclass(frozen=True)
class BlockDropout:
    """Dropout on what each block adds to the residual stream, fixed by seed and position."""

    rate: float
    seed: int


Disturbance = Noise | BlockDropout


@dataclass(frozen=True)
class Reading:
    """One pass over a token sequence. Its loss is the summed NLL of the tokens at `targets`."""

    ids: tuple[int, ...]
    answer_start: int
    targets: tuple[int, ...]
    disturbance: Disturbance | None = None
    # Report the model's hidden state just after it has read the token at each of these.
    states_at: tuple[int, ...] = ()
    wants_gradient: bool = True

    @property
    def inputs(self) -> tuple[int, ...]:
        """The tokens that the results depend on."""
        return self.ids[: max(self.targets[-1], max(self.states_at, default=0) + 1)]

    @property
    def rows(self) -> list[int]:
        """The positions whose logits predict the targets."""
        return [target - 1 for target in self.targets]

    @property
    def labels(self) -> list[int]:
        return [self.ids[target] for target in self.targets]

    @property
    def disturbed(self) -> range:
        match self.disturbance:
            case Noise(last_tokens=last):
                return range(max(self.answer_start - last, 0) if last else 0, self.answer_start)
            case BlockDropout():
                return range(len(self.ids))
        return range(0)


# Readings whose gradients are compared with each other, or one that wants no gradient.
Job = Sequence[Reading]
# Jobs on one prompt. They are computed together, so they share it however small the cache is.
Bundle = Sequence[Job]


class TokenScore(NamedTuple):
    nll: float
    entropy: float
    best_token: int  # the one that the model itself would have picked
    best_nll: float


@dataclass(frozen=True)
class Measurement:
    """For each reading of a job: its targets' scores, and ⟨g, g′⟩ with every other reading."""

    tokens: list[list[TokenScore]]
    inner_products: list[list[float]]
    states: np.ndarray | None = None  # a row for each of the first reading's `states_at`


@dataclass(frozen=True)
class Contrast:
    """The same last tokens, read after a source and without it."""

    ids: tuple[int, ...]
    ids_without: tuple[int, ...]
    scored: int  # how many tokens at the end of both
    edges: tuple[int, ...]  # the positions at which the source's units begin, and the last ends


class Contrasted(NamedTuple):
    """A row for each scored token. Pairs of columns are with the source and without it."""

    nll: np.ndarray
    entropy: np.ndarray
    best_nll: np.ndarray
    # Of the token's own gradient at the LM head, (p − y) ⊗ h.
    gradient_norm: np.ndarray
    error_cosine: np.ndarray
    state_cosine: np.ndarray
    # After reading the token. A model without attention has no columns in `attention`.
    states: np.ndarray
    attention: np.ndarray  # each watched head's sum and peak on the source
    votes: np.ndarray  # for each unit
