"""Stretches of a text, by character offsets."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from sentencex import get_sentence_boundaries


class Bounds(NamedTuple):
    start: int
    end: int

    def of(self, text: str) -> str:
        return text[self.start : self.end]

    def shifted(self, by: int) -> "Bounds":
        return Bounds(self.start + by, self.end + by)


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


def sentences(text: str) -> list[Bounds]:
    """The sentences of a text. None runs past the end of its line."""
    found = [
        Bounds(sentence["start_index"], sentence["end_index"]).shifted(line.start())
        for line in re.finditer(".+", text)
        for sentence in get_sentence_boundaries("en", line[0])
    ]
    return tidy(found, text)
