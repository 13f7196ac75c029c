"""Holding answers against their sources: the model reads first, and then the verifier."""

from collections.abc import Iterable, Iterator, Sequence

from epgs_guard.engine.engine import Engine
from epgs_guard.engine.identity import Weights
from epgs_guard.engine.readings import Contrasted
from epgs_guard.errors import CheckError, EmptyAnswerError
from epgs_guard.grounding.layout import Layout, Part
from epgs_guard.grounding.library import Library
from epgs_guard.grounding.statements import Readout, read_out, statements_of
from epgs_guard.grounding.verifier import Verifier, judge
from epgs_guard.inputs.spans import Bounds, overlapping

# Parts read in one turn at the engine. Their results are large, so only the likeliest are kept.
PARTS_PER_TURN = 16


class CrossReading:
    """The statements within `judged`, and the readings that they need."""

    def __init__(
        self, layout: Layout, library: Library, question: str, answer: str, judged: Sequence[Bounds]
    ) -> None:
        self.library, self.question = library, question
        self.encoding = encoding = layout.without_sources(question, answer)
        self.statements = statements_of(question, answer, judged)
        if not all(encoding.positions([statement.bounds]) for statement in self.statements):
            raise EmptyAnswerError("The tokenizer drops every character of a sentence.")
        positions = encoding.positions(statement.bounds for statement in self.statements)
        scored = range(positions[0], positions[-1] + 1) if positions else range(0)
        self.parts = layout.parts(library, question, encoding, scored) if scored else []
        self._offsets = [encoding.offsets[place - encoding.answer_start] for place in scored]

    def readouts(self, contrasted: Iterable[Contrasted]) -> list[Readout]:
        """Takes a result for each part. The one that makes a statement likeliest speaks for it."""
        tokens = [overlapping(self._offsets, statement.bounds) for statement in self.statements]
        likeliest: dict[int, tuple[Part, Contrasted]] = {}
        for part, whole in zip(self.parts, contrasted, strict=False):
            for number, rows in enumerate(tokens):
                best = likeliest.get(number)
                if not best or whole.nll[rows, 0].sum() < best[1].nll[:, 0].sum():
                    likeliest[number] = part, Contrasted(*(column[rows] for column in whole))
        return [
            read_out(
                statement,
                self.question,
                self.library,
                self._offsets[rows.start : rows.stop],
                *likeliest[number],
            )
            for number, (statement, rows) in enumerate(zip(self.statements, tokens, strict=True))
        ]


def cross_read(
    readings: Sequence[CrossReading], engine: Engine, verifier: str | Verifier | None
) -> tuple[Weights, list[list[Readout]]]:
    contrasts = [part.contrast for reading in readings for part in reading.parts]
    seen: list[Weights] = []

    def results() -> Iterator[Contrasted]:
        for start in range(0, len(contrasts), PARTS_PER_TURN):
            weights, contrasted = engine.contrast(contrasts[start : start + PARTS_PER_TURN])
            seen.append(weights)
            yield from contrasted

    contrasted = results()
    readouts = [reading.readouts(contrasted) for reading in readings]
    if seen[0] != seen[-1]:
        raise CheckError("The model changed while it was reading the sources.")
    if verifier is not None:
        pairs = [readout.pair for own in readouts for readout in own]
        judged = iter(judge(verifier, pairs, engine.device))
        readouts = [[one._replace(judgement=next(judged)) for one in own] for own in readouts]
    return seen[0], readouts
