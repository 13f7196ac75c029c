"""Stretches of a text, by character offsets."""

from bisect import bisect_left, bisect_right
from collections.abc import Hashable, Iterable, Sequence
from itertools import takewhile
from typing import NamedTuple


class Bounds(NamedTuple):
    start: int
    end: int

    def of(self, text: str) -> str:
        return text[self.start : self.end]

    def shifted(self, by: int) -> "Bounds":
        return Bounds(self.start + by, self.end + by)

    def within(self, outer: "Bounds") -> "Bounds":
        return Bounds(max(self.start, outer.start), min(self.end, outer.end))


def overlapping(ordered: Sequence[Bounds], span: Bounds) -> range:
    """The indices of those that share a character with `span`."""
    return range(
        bisect_right(ordered, span.start, key=lambda bounds: bounds.end),
        bisect_left(ordered, span.end, key=lambda bounds: bounds.start),
    )


def tidy(spans: Iterable[Bounds], text: str) -> list[Bounds]:
    """The spans in order, without white space at their ends, and merged where they overlap."""
    tidied: list[Bounds] = []
    for span in sorted(spans):
        piece = span.of(text)
        if not piece.strip():
            continue
        start = span.end - len(piece.lstrip())
        end = span.start + len(piece.rstrip())
        if tidied and start < tidied[-1].end:
            start, earlier_end = tidied.pop()
            end = max(end, earlier_end)
        tidied.append(Bounds(start, end))
    return tidied


def shared_length(left: Sequence[Hashable], right: Sequence[Hashable]) -> int:
    """How far two texts, or two runs of tokens, begin alike."""
    return sum(
        1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(left, right, strict=False))
    )
