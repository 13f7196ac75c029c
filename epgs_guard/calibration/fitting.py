"""Fitting a head and its threshold to labelled evidence."""

import math
from collections import Counter
from collections.abc import Sequence
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from scipy.special import logit
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold

from epgs_guard.calibration.features import sentences_of
from epgs_guard.calibration.head import Head, Term
from epgs_guard.calibration.judging import answer_risk
from epgs_guard.evidence import Evidence

FOLDS = 5
INVERSE_PENALTY = 0.3
# The whole hidden state is penalised like one feature of this scale. Chosen by cross-validation.
PROBE_SCALE = 1.5


class Example(NamedTuple):
    evidence: Evidence
    wrong: bool
    source: str  # the set of questions that it comes from
    question: str  # answers to one question stay in one fold


def fit_head(examples: Sequence[Example], names: Sequence[str], base_rate: float) -> Head:
    """A head whose risk assumes `base_rate`, whatever share of the examples is wrong."""
    # These are answers to questions, and the label is for the sentence that answers.
    sentences = [sentences_of(example.evidence)[0] for example in examples]
    plain_names = [name for name in names if name != "probe"]
    table = np.array([itemgetter(*plain_names)(sentence.features()) for sentence in sentences])
    scale = np.ones(len(plain_names))
    if "probe" in names:
        states = np.array([sentence.opening and sentence.opening.state for sentence in sentences])
        table = np.hstack([table, states])
        scale = np.append(scale, [PROBE_SCALE / math.sqrt(states.shape[1])] * states.shape[1])
    mean = table.mean(0)
    scale /= table.std(0) + 1e-9
    regression = LogisticRegression(C=INVERSE_PENALTY, max_iter=1000)
    regression.fit(
        (table - mean) * scale, [example.wrong for example in examples], _balance(examples)
    )

    weights, count = regression.coef_[0] * scale, len(plain_names)
    terms = {name: Term(weight=weights[i], centre=mean[i]) for i, name in enumerate(plain_names)}
    probe = weights[count:].round(4)
    if probe.size:
        terms["probe"] = Term(weight=1, centre=probe @ mean[count:])
    intercept = regression.intercept_[0] + logit(base_rate)
    return Head(terms=terms, intercept=intercept, probe=probe.tolist() or None)


def _balance(examples: Sequence[Example]) -> list[float]:
    """Weights under which half of each source is wrong.

    Otherwise the probe learns which kind of question tends to be hard, not which answer is wrong.
    """
    sources = Counter(example.source for example in examples)
    classes = Counter((example.source, example.wrong) for example in examples)
    return [sources[e.source] / (2 * classes[e.source, e.wrong]) for e in examples]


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
