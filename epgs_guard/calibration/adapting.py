"""Correcting stock heads with a user's examples, as far as cross-validation supports."""

from collections.abc import Sequence

import numpy as np
from scipy.special import logit

from epgs_guard.calibration.examples import LabelledEvidence
from epgs_guard.calibration.fitting import Freedom, Labelled, balance, fit_head, held_out_log_odds
from epgs_guard.risk.calibration import Calibration
from epgs_guard.risk.head import Head, Role, riskiest, scored_sentences
from epgs_guard.risk.report import Fitted
from epgs_guard.signals.catalogue import all_signals

MIN_OF_EACH_CLASS = 10

_SPREAD = 0.3
_WEIGHTS = {name: _SPREAD for signal in all_signals() for name in signal.numbers}
_STATES = [name for signal in all_signals() for name in signal.vectors]
# From the least freedom to the most. The first changes no answer's rank.
_CHOICES: list[tuple[Fitted, Freedom]] = [
    ("scale", Freedom({}, {})),
    ("head", Freedom(_WEIGHTS, {})),
    ("head and probe", Freedom(_WEIGHTS, dict.fromkeys(_STATES, 0.5))),
    ("head and probe", Freedom(_WEIGHTS, dict.fromkeys(_STATES, 1.2))),
]
# More freedom must lower the held-out loss by this share, since small gains are mostly luck.
MIN_GAIN = 0.01


def has_both_classes(wrong: Sequence[bool]) -> bool:
    return min(sum(wrong), len(wrong) - sum(wrong)) >= MIN_OF_EACH_CLASS


def adapt(
    stock: Calibration, examples: Sequence[LabelledEvidence]
) -> tuple[dict[Role, Head], list[float], Fitted]:
    """The heads, each example's held-out score, and how much was fitted."""
    found = [riskiest(scored_sentences(example.evidence, stock.heads)) for example in examples]
    scores = np.array([score for score, _ in found])
    heads, most = dict(stock.heads), 0
    for role, head in stock.heads.items():
        # A label is for the whole answer, so it is laid on the sentence that decides the verdict.
        own = [index for index, (_, sentence) in enumerate(found) if sentence.role == role]
        rows = [Labelled(found[i][1], examples[i].wrong, examples[i].prompt_digest) for i in own]
        can_hold_out = len({row.question for row in rows}) > 1
        if not (can_hold_out and has_both_classes([row.wrong for row in rows])):
            continue
        freedoms = [freedom for _, freedom in _CHOICES]
        if stock.with_sources:  # Its probes are fixed, and come as numbers.
            freedoms = [freedoms[0], Freedom(dict.fromkeys(head.terms, _SPREAD), {})]
        choice, odds = _choose(rows, head, freedoms, stock.info.base_rate)
        if choice:
            heads[role] = fit_head(rows, freedoms[choice], stock.info.base_rate, head)
            scores[own] += np.array(odds) - [head.log_odds(row.sentence) for row in rows]
            most = max(most, choice)
    return heads, scores.tolist(), _CHOICES[most][0]


def _choose(
    rows: Sequence[Labelled], head: Head, freedoms: Sequence[Freedom], base_rate: float
) -> tuple[int, list[float]]:
    signs = np.where([row.wrong for row in rows], -1, 1)
    tried = [held_out_log_odds(rows, freedom, base_rate, head) for freedom in freedoms]
    losses = [
        balance(rows) @ np.logaddexp(0, signs * (np.array(odds) - logit(base_rate)))
        for odds in tried
    ]
    best = int(np.argmin(losses * (1 + MIN_GAIN * np.arange(len(losses)))))
    return best, tried[best]
