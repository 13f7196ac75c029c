"""A text in units that can be read alone: sentences, list items, table rows and JSON values.

A unit's wording depends on nothing after it, so a stream gets the units of the whole answer.
"""

import json
import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from epgs_guard.claims.sentences import sentences
from epgs_guard.grounding.records import Value, records
from epgs_guard.inputs.spans import Bounds, tidy

# In UTF-8, which is a fairer measure across scripts than characters are.
MAX_BYTES = 500
MAX_CONTEXT = 120
# A list item below this says little without its heading.
SHORT_BYTES = 70

_LINE = re.compile(r"[^\r\n]+")
_BULLET = re.compile(r"\s*(?:[-*+•]|\d{1,2}[.)])\s+")
_MARKUP = re.compile(r"\*\*|`| ?\[\d{1,2}\](?=[.,\[]|$)|^\s*(?:[-*+•]|#+)\s+")
_ESCAPED = re.compile(r"(?:\\u[\da-fA-F]{4})+")
_CELLS = {mark: re.compile(rf'(?:"[^"]*"|[^{mark}])+') for mark in "|\t;,"}


class Unit(NamedTuple):
    bounds: Bounds
    context: str  # a heading, or the record that a value belongs to
    pieces: tuple[str | Bounds, ...]  # its own words, and labels from elsewhere

    def wording(self, text: str) -> str:
        return "".join(p if isinstance(p, str) else p.of(text) for p in self.pieces)

    def places(self) -> list[int]:
        """For each character of the wording, its offset in the text, or -1."""
        return [
            place
            for piece in self.pieces
            for place in ([-1] * len(piece) if isinstance(piece, str) else range(*piece))
        ]


def size_of(text: str) -> int:
    return len(text.encode())


def units_of(text: str) -> list[Unit]:
    units: list[Unit] = []
    start = 0
    for record, values in records(text):
        units += _prose(text, Bounds(start, record.start))
        units += (unit for value in values for unit in _value(text, value))
        start = record.end
    units += _prose(text, Bounds(start, len(text)))
    return [unit for unit in units if any(map(str.isalnum, unit.bounds.of(text)))]


def _value(text: str, value: Value) -> Iterator[Unit]:
    context, label = value.context[:MAX_CONTEXT], value.key and f"{value.key[:MAX_CONTEXT]}: "
    if size_of(value.content.of(text)) <= MAX_CONTEXT:
        yield Unit(value.bounds, context, (label, value.spelled or _unescaped(text, value.content)))
        return
    # Escaped line breaks end sentences too. The offsets stay as they are.
    for part in _sentences(value.content.of(text).replace("\\n", " \n")):
        own = part.shifted(value.content.start)
        yield Unit(own, f"{context} {label}".strip(": "), (_unescaped(text, own),))


def _unescaped(text: str, own: Bounds) -> str | Bounds:
    """`json.dumps` escapes every letter beyond ASCII."""
    decoded = _ESCAPED.sub(lambda run: json.loads(f'"{run[0]}"'), own.of(text))
    return own if decoded == own.of(text) else decoded.encode(errors="replace").decode()


def _prose(text: str, within: Bounds) -> Iterator[Unit]:
    heading, header, end = "", "", 0
    for line in _LINE.finditer(text, *within):
        if text.count("\n", end, line.start()) > 1:
            header = ""
        end = line.end()
        if row := _row(text, Bounds(*line.span()), header):
            yield row
            continue
        header, is_item = line[0], _BULLET.match(line[0])
        for part in _sentences(line[0]):
            own = part.shifted(line.start())
            is_short = is_item and size_of(own.of(text)) < SHORT_BYTES
            yield Unit(own, heading if is_short else "", _without_markup(text, own))
        bare = _MARKUP.sub("", line[0]).strip()
        if bare.endswith((":", "：")) or line[0].startswith("#"):
            heading = bare.rstrip(":：")[-MAX_CONTEXT:]
        elif not is_item:
            heading = ""


def _row(text: str, line: Bounds, header: str) -> Unit | None:
    """The line with its column names, if it has as many cells as the one above its block."""
    if max(size_of(line.of(text)), size_of(header)) > MAX_BYTES:
        return None
    for mark, cell in _CELLS.items():
        # In prose a space follows a comma.
        if mark in header and (mark in "|\t" or f"{mark} " not in header):
            names = [name.strip(' *"') for name in cell.findall(header.strip())]
            own = tidy([line], text) or [line]
            cells = [Bounds(*found.span()) for found in cell.finditer(text, *own[0])]
            if len(names) == len(cells) > 1:
                pieces = [
                    piece
                    for name, found in zip(names, cells, strict=True)
                    for value in tidy([found], text)
                    for piece in (", ", name and f"{name}: ", *_without_markup(text, value))
                ]
                return Unit(own[0], "", tuple(pieces[1:]))
    return None


def _without_markup(text: str, own: Bounds) -> tuple[Bounds, ...]:
    marks = (edge for mark in _MARKUP.finditer(own.of(text)) for edge in mark.span())
    edges = [0, *marks, own.end - own.start]
    return tuple(Bounds(*pair).shifted(own.start) for pair in list(pairwise(edges))[::2])


def _sentences(text: str) -> Iterator[Bounds]:
    """One that runs on is cut at a space."""
    for start, end in sentences(text):
        while start < end:
            ahead = text[start : min(end, start + MAX_BYTES)]
            fitting = ahead.encode()[:MAX_BYTES].decode(errors="ignore")
            length = len(fitting)
            if start + length < end and (space := fitting.rfind(" ")) > length // 2:
                length = space
            yield from (part.shifted(start) for part in tidy([Bounds(0, length)], ahead))
            start += length
