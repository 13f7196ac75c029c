"""Fits the probes, heads and thresholds that are shipped for answers with sources."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from benchmarks.grounded.cases import Case
from benchmarks.grounded.fit_probes import (
    Recipe,
    Table,
    Tokens,
    fit_probe,
    joined,
    mean_probe,
    reader_tokens,
    verifier_tokens,
)
from epgs_guard import Calibration
from epgs_guard.calibration.fitting import Freedom, Labelled, fit_head
from epgs_guard.grounding.verifier import DEFAULT_VERIFIER
from epgs_guard.risk.binding import Binding
from epgs_guard.risk.head import Head
from epgs_guard.risk.shipped import GROUNDED_HEADS
from epgs_guard.signals.grounded import GroundedSentence, grounded_sentence
from epgs_guard.signals.probes import PROBES, Probes, TokenProbe
from epgs_guard.verdict import CalibrationInfo

BASE_RATE = 0.2
# The threshold flags this share of right answers in the set where it flags most.
FALSE_ALARMS = 0.15
SPREAD = 0.3
ROUNDS = 3
READER = Recipe(rate=7e-4, dropout=0.4, epochs=10)
VERIFIER = Recipe(rate=2e-3, dropout=0.3, epochs=14)
_OF_ENTAILMENT = (
    "not_entailed",
    "contradicted_over_neutral",
    "chance_contradicted",
    "chance_entailed",
)
# For each kind of verifier: what a calibration is bound to, and the features that it lacks.
VERIFIERS: dict[str, tuple[dict[str, str], tuple[str, ...]]] = {
    "": ({"verifier": repr(DEFAULT_VERIFIER)}, ()),
    "-any-verifier": ({}, ("verifier_",)),
    "-no-verifier": ({"verifier": repr(None)}, ("verifier_", *_OF_ENTAILMENT)),
}


class Answer(NamedTuple):
    set: str
    wrong: bool
    statements: list[int]


def fit_all(cases: Sequence[Case], model: str, fingerprint: str) -> None:
    readers = _fit_and_save(cases, reader_tokens, READER, fingerprint)
    verifiers = _fit_and_save(cases, verifier_tokens, VERIFIER, "verifier")
    # The heads must see the probes as they are on sources that they were not fitted on.
    sentences = [
        grounded_sentence(c.readout, Probes(readers[c.fold], verifiers[c.fold])) for c in cases
    ]
    fit_calibrations(cases, sentences, model, fingerprint)


def fit_calibrations(
    cases: Sequence[Case], sentences: Sequence[GroundedSentence], model: str, fingerprint: str
) -> None:
    answers = answers_of(cases)
    GROUNDED_HEADS.mkdir(exist_ok=True)
    for reader, bound, unprobed in (
        (Path(model).name, fingerprint, ()),
        ("any-model", None, ("reader_",)),
    ):
        for suffix, (settings, lacking) in VERIFIERS.items():
            names = [
                name for name in sentences[0].features if not name.startswith(lacking + unprobed)
            ]
            freedom = Freedom(dict.fromkeys(names, SPREAD), {})
            head = fit_risk(cases, sentences, answers, freedom)
            info = CalibrationInfo(
                source="shipped" if bound else "generic",
                name=f"{reader}-sources{suffix}",
                threshold=_threshold(np.array(list(map(head.log_odds, sentences))), answers),
                base_rate=BASE_RATE,
                false_alarms=FALSE_ALARMS,
            )
            wrong = [
                (case, one) for case, one in zip(cases, sentences, strict=True) if case.labels[0]
            ]
            conflicts = [Labelled(one, bool(case.labels[1]), "") for case, one in wrong]
            Calibration(
                info=info,
                binding=Binding(model_fingerprint=bound, settings=settings),
                heads={"grounded": head, "contradiction": fit_head(conflicts, freedom, 0.5)},
            ).save(GROUNDED_HEADS / f"{reader}{suffix}.json")


def fit_risk(
    cases: Sequence[Case],
    sentences: Sequence[GroundedSentence],
    answers: Sequence[Answer],
    freedom: Freedom,
) -> Head:
    """A head on all statements ranks long answers best, and one on those that decide an answer
    ranks short ones best. Their sum is scaled to be an answer's log-odds.
    """
    labelled = [
        Labelled(s, bool(c.labels[0]), "", c.set) for c, s in zip(cases, sentences, strict=True)
    ]
    head = on_all = fit_head(labelled, freedom, BASE_RATE)
    deciding: list[Labelled] = []
    for _ in range(ROUNDS):
        odds = list(map(head.log_odds, sentences))
        for answer in answers:
            at_fault = [number for number in answer.statements if labelled[number].wrong]
            deciding.append(labelled[max(at_fault or answer.statements, key=odds.__getitem__)])
        head = fit_head(deciding, freedom, BASE_RATE)
    return fit_head(deciding[-len(answers) :], Freedom({}, {}), BASE_RATE, head.plus(on_all, 1, 0))


def answers_of(cases: Sequence[Case]) -> list[Answer]:
    by_row = defaultdict(list)
    for number, case in enumerate(cases):
        by_row[case.set, case.row["wrong"], case.row["id"]].append(number)
    return [Answer(name, wrong, own) for (name, wrong, _), own in by_row.items()]


def _threshold(odds: np.ndarray, answers: Sequence[Answer]) -> float:
    right = defaultdict(list)
    for answer in answers:
        if not answer.wrong:
            right[answer.set].append(odds[answer.statements].max())
    return float(expit(max(np.quantile(own, 1 - FALSE_ALARMS) for own in right.values())))


def _fit_and_save(
    cases: Sequence[Case], tokens_of: Callable[[Case], Tokens], recipe: Recipe, name: str
) -> list[TokenProbe]:
    table = Table.of(cases, tokens_of)
    # Among whole unsupported clauses, a probe would hardly learn to see one changed word.
    on_twins = recipe._replace(only=("written", "summedits"), decay=0.05, width=16, epochs=8)
    probes = list(map(joined, fit_probe(cases, table, recipe), fit_probe(cases, table, on_twins)))
    PROBES.mkdir(exist_ok=True)
    np.savez(PROBES / f"{name}.npz", allow_pickle=False, **mean_probe(probes)._asdict())
    return probes
