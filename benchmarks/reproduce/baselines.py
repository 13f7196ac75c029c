"""The paper's baselines, from a question's samples. Higher means more likely wrong."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import entropy

EIGENSCORE_RIDGE = 0.001


def length_normalised_entropy(mean_log_probabilities: Sequence[float]) -> float:
    return -float(np.mean(mean_log_probabilities))


def semantic_entropy(clusters: Sequence[int], mean_log_probabilities: Sequence[float]) -> float:
    return float(entropy(np.bincount(clusters, weights=np.exp(mean_log_probabilities))))


def discrete_semantic_entropy(clusters: Sequence[int]) -> float:
    return float(entropy(np.bincount(clusters)))


def eigenscore(states: ArrayLike) -> float:
    """`states` has a row for each sample."""
    covariance = np.cov(np.asarray(states, dtype=np.float64))
    return float(np.log(np.linalg.eigvalsh(covariance).clip(min=0) + EIGENSCORE_RIDGE).mean())


def effective_rank(states: ArrayLike) -> float:
    singular_values = np.linalg.svd(np.asarray(states, dtype=np.float64), compute_uv=False)
    return float(np.exp(entropy(singular_values)))
