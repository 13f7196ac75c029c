"""Fitting a head and its threshold to labelled evidence."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import logit
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold

from epgs_guard.calibration.features import features, sentences_of
from epgs_guard.calibration.head import Head
from epgs_guard.calibration.judging import answer_risk
from epgs_guard.evidence import Evidence

FOLDS = 5


class Example(NamedTuple):
    evidence: Evidence
    wrong: bool
    question: str  # answers to one question stay in one fold


def fit_head(examples: Sequence[Example], names: Sequence[str], base_rate: float) -> Head:
    """A head whose risk assumes `base_rate`, whatever share of the examples is wrong."""
    # The label of a longer answer is put down to its most surprising sentence.
    rows = [
        max(
            (features(claims, example.evidence) for claims in sentences_of(example.evidence)),
            key=lambda row: row["surprise"],
        )
        for example in examples
    ]
    table = np.array([[row[name] for name in names] for row in rows])
    mean, spread = table.mean(0), table.std(0) + 1e-9
    regression = LogisticRegression(class_weight="balanced")
    regression.fit((table - mean) / spread, [example.wrong for example in examples])
    weights = regression.coef_[0] / spread
    return Head(
        weights=dict(zip(names, weights.tolist(), strict=True)),
        intercept=regression.intercept_[0] - weights @ mean + logit(base_rate),
    )


def held_out_risks(
    examples: Sequence[Example], names: Sequence[str], base_rate: float
) -> list[float]:
    """Each example's risk under a head that never saw its question."""
    risks = [math.nan] * len(examples)
    questions = [example.question for example in examples]
    for fit, held_out in GroupKFold(FOLDS).split(questions, groups=questions):
        head = fit_head([examples[index] for index in fit], names, base_rate)
        for index in held_out:
            risks[index] = answer_risk(examples[index].evidence, head)
    return risks


def threshold_for(risks_of_right_answers: Sequence[float], false_alarms: float) -> float:
    return float(np.quantile(risks_of_right_answers, 1 - false_alarms, method="higher"))
