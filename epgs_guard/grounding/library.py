"""An item's sources as passages that can be cited, and the ones that bear on a statement."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from heapq import nlargest
from typing import NamedTuple

from epgs_guard.grounding.terms import terms_of
from epgs_guard.grounding.units import Unit, size_of, units_of
from epgs_guard.inputs.sources import Source
from epgs_guard.inputs.spans import Bounds
from epgs_guard.verdict import Citation

# A premise may have this many bytes, and twice its statement's, up to the limit.
PREMISE_BYTES = 250
MAX_PREMISE_BYTES = 650
MIN_RELEVANCE = 0.07
CANDIDATES = 40


class Passage(NamedTuple):
    source: Source
    unit: Unit
    wording: str
    terms: set[str]

    @property
    def citation(self) -> Citation:
        source, bounds = self.source, self.unit.bounds
        start, end = bounds.shifted(source.offset)
        place = {"source": source.number, "message": source.message}
        return Citation(**place, start=start, end=end, text=bounds.of(source.text))


class Library:
    def __init__(self, sources: Sequence[Source]) -> None:
        self.passages = [
            Passage(source, unit, wording, terms_of(f"{unit.context} {wording}"))
            for source in sources
            for unit in units_of(source.text) or [_whole(source.text)]
            for wording in [unit.wording(source.text)]
        ]
        self._holding: dict[str, list[int]] = defaultdict(list)
        for number, passage in enumerate(self.passages):
            for term in passage.terms:
                self._holding[term].append(number)

    def holds(self, term: str) -> bool:
        return term in self._holding

    def rarity(self, terms: set[str]) -> dict[str, float]:
        """Shares of 1. A term that many passages hold tells little about which is meant."""
        weights = {term: len(self._holding.get(term, [0])) ** -0.5 for term in sorted(terms)}
        total = sum(weights.values())
        return {term: weight / total for term, weight in weights.items()}

    def bearing_on(
        self, statement: str, question: str, attention: Mapping[int, float]
    ) -> list[int]:
        """Passages by the attention that they drew and the words that no better one holds."""
        uncovered = self.rarity(terms_of(statement))
        prior = defaultdict(float, attention)
        # A passage that repeats a better one's words may still be the one that is meant.
        for weights, share in ((uncovered, 1 / 3), (self.rarity(terms_of(question)), 1 / 7)):
            for term, weight in weights.items():
                for number in self._holding.get(term, ()):
                    prior[number] += share * weight
        candidates = nlargest(CANDIDATES, prior, key=prior.__getitem__)
        room = min(PREMISE_BYTES + 2 * size_of(statement), MAX_PREMISE_BYTES)

        def relevance(number: int) -> float:
            terms = self.passages[number].terms
            return prior[number] + sum(w for term, w in uncovered.items() if term in terms)

        chosen: list[int] = []
        while candidates:
            candidates.remove(best := max(candidates, key=relevance))
            passage = self.passages[best]
            if chosen and relevance(best) < MIN_RELEVANCE:
                break
            is_repeat = any(self._says_the_same(best, other) for other in chosen)
            if chosen and (is_repeat or size_of(passage.wording) > room):
                continue
            chosen.append(best)
            room -= size_of(passage.wording) + len(passage.unit.context) // 2
            uncovered = {term: w for term, w in uncovered.items() if term not in passage.terms}
        return chosen

    def premise(self, numbers: Sequence[int]) -> str:
        """In the source's order, each context once."""
        pieces, context = [], ""
        for passage in (self.passages[number] for number in sorted(numbers)):
            is_new, context = passage.unit.context != context, passage.unit.context
            ending = "." * passage.wording[-1:].isalnum()
            pieces.append(f"{context}: " * (is_new and bool(context)) + passage.wording + ending)
        return " ".join(pieces)

    def _says_the_same(self, *numbers: int) -> bool:
        return (
            len({(self.passages[n].unit.context, self.passages[n].wording) for n in numbers}) == 1
        )


def _whole(text: str) -> Unit:
    """For a source without a word, such as a tool's empty list."""
    start = len(text) - len(text.lstrip())
    bounds = Bounds(start, min(len(text.rstrip()), start + PREMISE_BYTES))
    return Unit(bounds, "", (bounds,))
