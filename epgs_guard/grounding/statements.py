"""An answer's statements, and all that was read of each."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from epgs_guard.engine.readings import Contrasted
from epgs_guard.grounding.layout import Part
from epgs_guard.grounding.library import Library
from epgs_guard.grounding.units import MAX_CONTEXT, size_of, units_of
from epgs_guard.grounding.verifier import Judgement, Pair
from epgs_guard.inputs.spans import Bounds, overlapping

# An opening below this, such as "Yes, you can.", says little without its question.
BARE_BYTES = 26
MAX_SURPRISE = 6
FLATTENING = 0.7


class Statement(NamedTuple):
    bounds: Bounds
    text: str  # with the heading or question that it needs
    places: list[int]  # for each character of `text`, its offset in the answer, or -1

    @property
    def own_text(self) -> str:
        return "".join(c if p >= 0 else " " for c, p in zip(self.text, self.places, strict=True))


def statements_of(question: str, answer: str, judged: Sequence[Bounds]) -> list[Statement]:
    statements = []
    for number, unit in enumerate(units_of(answer)):
        wording, context = unit.wording(answer), unit.context and f"{unit.context}: "
        if number < 2 and not context and size_of(wording) < BARE_BYTES:
            context = f"{question[-2 * MAX_CONTEXT :]} "
        if overlapping(judged, unit.bounds):
            places = [-1] * len(context) + unit.places()
            statements.append(Statement(unit.bounds, context + wording, places))
    return statements


class Readout(NamedTuple):
    statement: Statement
    question: str
    library: Library
    offsets: list[Bounds]  # of its tokens, in the answer
    reader: Contrasted  # with a column of votes for each of `passages`
    passages: list[int]  # those that bear on it
    judgement: Judgement | None = None

    @property
    def cited_terms(self) -> set[str]:
        return {term for number in self.passages for term in self.library.passages[number].terms}

    @property
    def pair(self) -> Pair:
        return self.library.premise(self.passages), self.statement.text


def read_out(
    statement: Statement,
    question: str,
    library: Library,
    offsets: list[Bounds],
    part: Part,
    reader: Contrasted,
) -> Readout:
    """Passages of other parts than this one can bear on the statement by their words."""
    # A word that is copied draws strong votes, but a surprising one is more likely at fault.
    votes = ((1 + reader.nll[:, 0].clip(max=MAX_SURPRISE)) @ reader.votes) ** FLATTENING
    attention = dict(zip(part.passages, (votes / max(votes.sum(), 1e-9)).tolist(), strict=True))
    passages = library.bearing_on(statement.text, question, attention)
    own_votes = np.zeros((len(offsets), len(passages)), np.float32)
    for column, number in enumerate(passages):
        if number in part.passages:
            own_votes[:, column] = reader.votes[:, number - part.passages.start]
    reader = reader._replace(votes=own_votes)
    return Readout(statement, question, library, offsets, reader, passages)
