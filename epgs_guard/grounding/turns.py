"""One message of a prompt: which of its sentences are passages, and which one asks."""

import re
from collections import Counter
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from scipy.special import logit

from epgs_guard.grounding.acts import Chances, chances_of_acts
from epgs_guard.grounding.terms import terms_of
from epgs_guard.grounding.units import units_of
from epgs_guard.inputs.spans import Bounds, overlapping

# In log-odds: what a run of sentences needs to count as a passage, what one of them can count,
# and what it gains by holding all of the question's words.
MIN_EVIDENCE = 1.8
LEAST, MOST = -2, 4
FOR_THE_QUESTIONS_WORDS = 2
CLEAR_INSTRUCTION = 0.8
MAX_REMEMBERED_CHARACTERS = 20_000
MAX_EXAMPLE = 160

_LINE = re.compile(r"(?P<label>\w[\w ]{0,20}: )?.+")


class Turn(NamedTuple):
    text: str
    bounds: list[Bounds]  # of its sentences
    chances: list[Chances]
    passages: list[int]

    def sentence(self, number: int) -> str:
        return self.bounds[number].of(self.text)

    def asks(self, number: int) -> bool:
        return self.chances[number].asking > 0.5

    @property
    def question(self) -> str:
        return "" if self._asking is None else self.sentence(self._asking)

    @property
    def asks_from_memory(self) -> bool:
        chances = None if self._asking is None else self.chances[self._asking]
        return bool(chances and chances.general > chances.situated)

    def asked(self, question: str) -> "Turn":
        """With its passages found, now that the conversation's question is known."""
        odds = logit(np.array([chances.passage for chances in self.chances]))
        wanted = terms_of(question)
        for number in range(len(odds)):
            # Its words cannot make a passage of what is clearly none.
            if wanted and odds[number] > LEAST - 1 and not self.asks(number):
                shared = wanted & terms_of(self.sentence(number))
                odds[number] += FOR_THE_QUESTIONS_WORDS * len(shared) / len(wanted)
        odds = odds.clip(LEAST, MOST)
        # The best run through a sentence joins the best that ends and the best that starts there.
        ending, starting = (
            np.array(list(accumulate(own, lambda total, one: max(total, 0) + one)))
            for own in (odds, odds[::-1])
        )
        is_passage = (odds > 0) & (ending + starting[::-1] - odds > MIN_EVIDENCE)
        return self._replace(passages=is_passage.nonzero()[0].tolist())

    def like_examples(self, by_labels: bool) -> set[int]:
        """The sentences of short lines that answer a question, or whose labels take turns."""
        lines = [line for line in _LINE.finditer(self.text) if len(line[0]) < MAX_EXAMPLE]
        counts = Counter(line["label"] for line in lines if line["label"])
        repeated = {label for label, count in counts.items() if count > 1}
        asking = self._asking
        found: set[int] = set()
        for line in lines:
            own = overlapping(self.bounds, Bounds(*line.span()))
            is_labelled = by_labels and len(repeated) > 1 and line["label"] in repeated
            before = range(max(own.start - 1, 0), own.stop - 1)
            if is_labelled or any(self.asks(n) and n != asking for n in before):
                found.update(own)
        return found

    @property
    def stretch(self) -> Bounds:
        """Its passages, and all around them up to the question or a clear instruction."""
        if not self.passages:
            return Bounds(0, 0)
        asking = self._asking
        limits = [
            number
            for number, chances in enumerate(self.chances)
            if number == asking or chances.instruction > CLEAR_INSTRUCTION
        ]
        start = max((self.bounds[n].end for n in limits if n < self.passages[0]), default=0)
        ends = (self.bounds[n].start for n in limits if n > self.passages[-1])
        return Bounds(start, min(ends, default=len(self.text)))

    @property
    def _asking(self) -> int | None:
        """Examples and passages ask things too, but the question comes after them or before."""
        numbers = [number for number in range(len(self.bounds)) if self.asks(number)]
        if self.passages:
            after = [number for number in numbers if number > self.passages[-1]]
            numbers = after or [number for number in numbers if number < self.passages[0]][:1]
        return max(numbers, default=None)


def read_turn(text: str) -> Turn:
    """A system prompt comes again with every check."""
    return (_remembered if len(text) < MAX_REMEMBERED_CHARACTERS else _read)(text)


def _read(text: str) -> Turn:
    units = units_of(text)
    chances = chances_of_acts([unit.wording(text) for unit in units]) if units else []
    return Turn(text, [unit.bounds for unit in units], chances, []).asked("")


_remembered = lru_cache(maxsize=64)(_read)
