"""EPGS with the source withheld. If that does not turn a token's gradient, no source backed it."""

from collections.abc import Sequence

import numpy as np

from epgs_guard.engine.readings import Contrasted
from epgs_guard.signals.evidence import MIN_NORM
from epgs_guard.verdict import Signals

# In tokens: about a clause.
STRETCH = 9


def withheld_features(read: Contrasted) -> dict[str, float]:
    cosine = read.error_cosine * read.state_cosine
    nll, without = read.nll.T
    gain = (without - nll).clip(-5, 5)
    return {
        "withheld_cosine": cosine.mean(),
        "withheld_cosine_peak": highest_stretch(cosine),
        "withheld_state_cosine": read.state_cosine.mean(),
        "source_gain": gain.mean(),
        "source_gain_low": -highest_stretch(-gain),
        "source_loss_peak": np.log1p((nll - without).max().clip(0)),
        "sourced_surprise": np.log1p(nll).mean(),
        "sourced_gap_to_likeliest": np.log1p((nll - read.best_nll[:, 0]).max()),
        "unbacked_surprise": np.log1p(unbacked_surprise(read).sum()),
    }


def unbacked_surprise(read: Contrasted) -> np.ndarray:
    return np.asarray(read.nll[:, 0].clip(max=10) * (read.error_cosine * read.state_cosine).clip(0))


def highest_stretch(values: np.ndarray) -> float:
    width = min(STRETCH, len(values))
    return float(np.convolve(values, np.ones(width) / width, "valid").max())


def withheld_signals(reads: Sequence[tuple[Contrasted, Sequence[int]]]) -> Signals:
    """Of these rows of each. The tokens' gradients count as the parts of one long vector."""
    norms, nll, entropy, errors, states = (
        np.concatenate([getattr(read, name)[list(rows)] for read, rows in reads]).astype(float)
        for name in ("gradient_norm", "nll", "entropy", "error_cosine", "state_cosine")
    )
    lengths = np.linalg.norm(norms, axis=0)
    cosine = norms.prod(1) @ (errors * states) / lengths.clip(MIN_NORM).prod()
    return Signals(
        gradient_norm=lengths[0],
        perturbed_gradient_norm=lengths[1],
        cosine=cosine.clip(-1, 1),
        nll=nll[:, 0].sum(),
        max_nll=nll[:, 0].max(),
        perturbed_nll=nll[:, 1].sum(),
        entropy=entropy[:, 0].mean(),
        tokens=len(nll),
    )
