"""Figures with their 95% intervals."""

import warnings
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from epgs_guard.risk.report import Estimate

RESAMPLES = 1000


def bootstrap(statistic: Callable[[np.ndarray], float], size: int) -> Estimate:
    """`statistic` takes the indices of a sample of the rows."""
    with warnings.catch_warnings(action="ignore", category=stats.DegenerateDataWarning):
        resampled = stats.bootstrap(
            [np.arange(size)], statistic, n_resamples=RESAMPLES, batch=1, method="percentile", rng=0
        )
    # A sample that lacks a class has no figure, and would spoil scipy's own interval.
    low, high = np.nanpercentile(resampled.bootstrap_distribution, [2.5, 97.5])
    return Estimate(value=statistic(np.arange(size)), low=low, high=high)


def auroc(wrong: ArrayLike, scores: ArrayLike, minus: ArrayLike | None = None) -> Estimate:
    """How often a wrong answer outscores a right one, or the paired gain over other scores."""
    labels = np.asarray(wrong, dtype=bool)
    given = (np.asarray(column) for column in (scores, minus) if column is not None)
    columns = [stats.rankdata(column, "dense") for column in given]

    def statistic(sample: np.ndarray) -> float:
        first, *others = (_area(labels[sample], column[sample]) for column in columns)
        return first - sum(others)

    return bootstrap(statistic, len(labels))


def share(count: int, total: int) -> Estimate:
    low, high = stats.binomtest(count, total).proportion_ci(method="wilson")
    return Estimate(value=count / total, low=low, high=high)


def _area(wrong: np.ndarray, ranks: np.ndarray) -> float:
    """By counting, since scikit-learn's checks would take most of a bootstrap's time."""
    wrongs, rights = np.bincount(ranks, wrong), np.bincount(ranks, ~wrong)
    pairs = wrongs.sum() * rights.sum()
    return float(wrongs @ (rights.cumsum() - rights / 2) / pairs) if pairs else np.nan
