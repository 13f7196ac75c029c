"""Fitting a head to labelled sentences."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import Bounds, minimize
from scipy.special import expit, logit
from sklearn.model_selection import GroupKFold

from epgs_guard.risk.head import Head, Probe, Term
from epgs_guard.signals.catalogue import features_of
from epgs_guard.signals.grounded import AnySentence

FOLDS = 5
# A feature that barely varies among the examples must not get a huge weight for that.
MIN_DEVIATION = 0.25


class Labelled(NamedTuple):
    sentence: AnySentence
    wrong: bool
    question: str  # sentences on one question stay in one fold
    source: str = ""  # the set of questions that it comes from


class Freedom(NamedTuple):
    """How far a fit may move each weight: the spread of its prior, on standardised inputs."""

    features: Mapping[str, float]
    states: Mapping[str, float]  # a whole state is penalised like one feature
    rising: Collection[str] = ()  # features whose weight may not be negative


def fit_head(
    rows: Sequence[Labelled],
    freedom: Freedom,
    base_rate: float,
    start: Head | None = None,
    start_odds: Sequence[float] | None = None,
) -> Head:
    """A head that assumes `base_rate`, whatever share of the rows is wrong.

    With `start`, the fit corrects that head. If it was fitted on these very rows, `start_odds`
    are their held-out log-odds under it.
    """
    names = [*freedom.features, *freedom.states]
    features = [features_of(row.sentence, names) for row in rows]
    blocks = {name: _column(features, name) for name in names}
    blocks = {name: block for name, block in blocks.items() if block.size}
    if start:
        odds = start_odds or [start.log_odds(row.sentence) for row in rows]
        blocks["start"] = np.array(odds)[:, None]
    spreads = {**freedom.features, **freedom.states, "start": 0.5}
    centres = {name: np.nanmean(block, 0) for name, block in blocks.items()}
    scales = {
        name: spreads[name] / math.sqrt(block.shape[1]) / _deviation(block, name in freedom.states)
        for name, block in blocks.items()
    }
    centred = {name: np.nan_to_num(block - centres[name]) for name, block in blocks.items()}
    widths = [block.shape[1] for block in blocks.values()]
    intercept, *flat = regress(
        np.hstack([centred[name] * scales[name] for name in blocks]),
        np.array([row.wrong for row in rows]),
        balance(rows),
        centred["start"][:, 0] if start else 0,
        np.repeat([name in freedom.rising for name in blocks], widths),
    )
    pieces = np.split(np.array(flat), np.cumsum(widths))
    weights = {name: piece * scales[name] for name, piece in zip(blocks, pieces, strict=False)}

    head = Head.of(
        intercept=intercept + logit(base_rate),
        terms={
            name: Term(weight=weights[name][0], centre=centres[name][0])
            for name in freedom.features
            if name in blocks
        },
        probes={
            name: Probe.along(weights[name], centres[name])
            for name in freedom.states
            if name in blocks
        },
    )
    if not start:
        return head
    trust = 1 + weights["start"][0]
    return head.plus(start, trust, -trust * centres["start"][0])


def folds(questions: Sequence[str]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Indices to fit on and to hold out."""
    splitter = GroupKFold(min(FOLDS, len(set(questions))), shuffle=True, random_state=0)
    yield from splitter.split(questions, groups=questions)


def held_out_log_odds(
    rows: Sequence[Labelled],
    freedom: Freedom,
    base_rate: float,
    start: Head | None = None,
    start_odds: Sequence[float] | None = None,
) -> list[float]:
    """Each row's log-odds under a head that never saw its question."""
    odds = [math.nan] * len(rows)
    for fit, held_out in folds([row.question for row in rows]):
        own_odds = start_odds and [start_odds[index] for index in fit]
        head = fit_head([rows[index] for index in fit], freedom, base_rate, start, own_odds)
        for index in held_out:
            odds[index] = head.log_odds(rows[index].sentence)
    return odds


def balance(rows: Sequence[Labelled]) -> np.ndarray:
    """Weights under which half of each source is wrong.

    Otherwise a probe learns which kind of question tends to be hard, not which answer is wrong.
    """
    sources = Counter(row.source for row in rows)
    classes = Counter((row.source, row.wrong) for row in rows)
    return np.array([sources[r.source] / (2 * classes[r.source, r.wrong]) for r in rows])


def _column(rows: Sequence[Mapping[str, float | np.ndarray]], name: str) -> np.ndarray:
    """One named input of every row, NaN where it was not measured. Empty if it never was."""
    known = next((np.atleast_1d(row[name]) for row in rows if name in row), np.empty(0))
    missing = np.full(known.shape, np.nan)
    return np.array([np.atleast_1d(row.get(name, missing)) for row in rows], dtype=float)


def _deviation(block: np.ndarray, is_state: bool) -> np.ndarray:
    return np.asarray(np.maximum(np.nanstd(block, 0), 1e-6 if is_state else MIN_DEVIATION))


def regress(
    table: np.ndarray,
    wrong: np.ndarray,
    weights: np.ndarray,
    offset: np.ndarray | float,
    rising: np.ndarray,
) -> np.ndarray:
    """Ridge logistic regression, intercept first. scikit-learn's takes no offset and no bounds."""

    def loss(theta: np.ndarray) -> tuple[float, np.ndarray]:
        odds = theta[0] + table @ theta[1:] + offset
        errors = weights * (expit(odds) - wrong)
        total = weights @ (np.logaddexp(0, odds) - wrong * odds) + theta[1:] @ theta[1:] / 2
        return total, np.append(errors.sum(), errors @ table + theta[1:])

    bounds = Bounds(np.where([False, *rising], 0, -np.inf)) if rising.any() else None
    start = np.zeros(1 + table.shape[1])
    return np.array(minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds).x)
