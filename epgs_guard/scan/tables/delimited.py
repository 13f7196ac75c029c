"""CSV, with any usual separator and with title lines above the header."""

import csv
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from epgs_guard.errors import InputError
from epgs_guard.scan.tables.records import MAX_LINE_CHARACTERS, Record, column_key, is_filler

SEPARATORS = ",;\t|"
MAX_TITLE_LINES = 50

Lines = Iterator[tuple[int, str]]


def read_delimited(lines: Lines, wanted: Sequence[str]) -> Iterator[Record]:
    """The header is the first line that has one of the `wanted` columns beside another."""
    csv.field_size_limit(MAX_LINE_CHARACTERS)
    header, separator, is_spaced = _find_header(lines, wanted)
    names = _distinct(header)

    def split(source: Iterator[str]) -> list[str]:
        return next(
            csv.reader(source, delimiter=separator, skipinitialspace=is_spaced, strict=True)
        )

    for number, text, cells in _rows(lines, split):
        if isinstance(cells, str):
            problem = f"The quotation marks do not pair up ({cells})."
            yield Record.unreadable(number, text, problem, begins_well=text.count('"') % 2 == 1)
        elif cells == header or is_filler("".join(cells)):
            continue
        elif "".join(cells[len(names) :]).strip():
            problem = (
                f"There are {len(cells)} cells under {len(names)} headings. "
                f"Put a cell that holds {separator!r} in quotation marks."
            )
            yield Record.unreadable(number, text, problem)
        else:
            cells += [""] * (len(names) - len(cells))
            fields = {n: c for n, h, c in zip(names, header, cells, strict=False) if h.strip() or c}
            yield Record(number, fields).checked_against(text)


def _find_header(lines: Lines, wanted: Sequence[str]) -> tuple[list[str], str, bool]:
    keys, first = set(map(column_key, wanted)), ""
    for _, line in islice(lines, MAX_TITLE_LINES):
        first = first or line.strip()
        for separator in SEPARATORS:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            filled = [column_key(cell) for cell in cells if cell.strip()]
            if keys.intersection(filled) and (len(filled) > 1 or filled == ["messages"]):
                # Otherwise a space is the cell's own, as in the completion " Oslo".
                return cells, separator, f"{separator} " in line
    if not first:
        raise InputError("The file is empty.")
    raise InputError(
        f"No header line has a column {' or '.join(map(repr, wanted))} beside another. "
        f"The file begins with {first[:80]!r}. Name your columns with --prompt-column and "
        "--answer-column."
    )


def _distinct(header: Sequence[str]) -> list[str]:
    """A repeated name gains a space, so that no cell is lost and the repeat can still be seen."""
    names: list[str] = []
    for number, heading in enumerate(header, 1):
        name = heading.strip() or f"column {number}"
        while name in names:
            name += " "
        names.append(name)
    return names


def _rows(
    lines: Lines, split: Callable[[Iterator[str]], list[str]]
) -> Iterator[tuple[int, str, list[str] | str]]:
    """Each row's number, its text, and its cells or why it has none.

    A stray quotation mark swallows the lines after it, so those are read again.
    """
    again: deque[tuple[int, str]] = deque()
    taken: list[tuple[int, str]] = []

    def take() -> Iterator[str]:
        while line := again.popleft() if again else next(lines, None):
            taken.append(line)
            yield line[1]

    while True:
        taken.clear()
        try:
            cells = split(take())
        except StopIteration:
            return
        except csv.Error as error:
            again.extendleft(reversed(taken[1:]))
            yield *taken[0], str(error)
        else:
            yield taken[0][0], "".join(text for _, text in taken), cells
