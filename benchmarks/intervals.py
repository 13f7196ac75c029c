"""Figures with their 95% intervals."""

from collections.abc import Sequence

import numpy as np
from scipy.stats import binomtest
from sklearn.metrics import roc_auc_score

from benchmarks.data import Row

RESAMPLES = 1000


def auroc(rows: Sequence[Row], score: str, minus: str | None = None) -> str:
    """An AUROC, or a paired difference of two, with its 95% bootstrap interval."""
    wrong = np.array([not row["correct"] for row in rows])
    columns = [np.array([row[name] for row in rows]) for name in (score, minus) if name]

    def statistic(sample: np.ndarray) -> float:
        first, *others = (roc_auc_score(wrong[sample], column[sample]) for column in columns)
        return float(first - sum(others))

    samples = np.random.default_rng(0).integers(len(rows), size=(RESAMPLES, len(rows)))
    low, high = np.nanpercentile([statistic(sample) for sample in samples], [2.5, 97.5])
    form = "+.3f" if minus else ".3f"
    return f"{statistic(np.arange(len(rows))):{form}} ({low:{form}} to {high:{form}})"


def share(count: int, total: int) -> str:
    """A share with its Wilson interval."""
    if not total:
        return "none"
    low, high = binomtest(count, total).proportion_ci(method="wilson")
    return f"{count / total:.0%} ({low:.0%} to {high:.0%}) of {total}"
