"""Stored readouts with their labels, for each statement and each token."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from benchmarks.data import Row
from benchmarks.grounded.store import Store
from epgs_guard.grounding.statements import Readout

FOLDS = 5


class Case(NamedTuple):
    readout: Readout
    row: Row
    set: str
    fold: int  # of its source
    # For each character of the answer, and one more: whether it is an error, and a conflict.
    marks: np.ndarray

    @property
    def labels(self) -> np.ndarray:
        return np.asarray(self.marks[slice(*self.readout.statement.bounds)].any(0))


def cases_of(store: Store, sets: Mapping[str, Sequence[list[Row]]]) -> list[Case]:
    return [
        Case(readout, row, name, number % FOLDS, marks)
        for name, groups in sets.items()
        for number, group in enumerate(groups)
        if group and store.has(group)
        for row, readouts in store.read(group)
        for marks in [_marks(row)]
        for readout in readouts
    ]


def _marks(row: Row) -> np.ndarray:
    marks = np.zeros((len(row["answer"]) + 1, 2), bool)
    is_word = np.array([*map(str.isalnum, row["answer"]), False])
    for span in row["spans"] or ():
        marks[span["start"] : span["end"]] |= [True, _is_conflict(row, span)]
    return np.asarray(marks & is_word[:, None])


def _is_conflict(row: Row, span: Row) -> bool:
    if "edit_types" in row:
        return "hallucinated_fact_insertion" not in row["edit_types"]
    return bool(row.get("evidence")) or "Conflict" in span.get("type", "")
