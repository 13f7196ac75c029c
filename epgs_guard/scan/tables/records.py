"""What the readers of all formats give."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple, TextIO

from epgs_guard.errors import InputError

# Far more than fits the window of any model.
MAX_LINE_CHARACTERS = 16_000_000

ENCODING_HINT = "Save the file as UTF-8, or name its encoding, as in --encoding"


class Record(NamedTuple):
    number: int  # of its first line in a text file, or of its row in Parquet; from 1
    fields: dict[str, Any]
    problem: str | None = None
    is_unfinished: bool = False  # it begins well, but the file ends within it

    @classmethod
    def unreadable(
        cls, number: int, text: str, problem: str, begins_well: bool = False
    ) -> "Record":
        line = text.rstrip("\r\n")
        return cls(number, {"unreadable_row": line}, problem, begins_well and line == text)

    def checked_against(self, text: str) -> "Record":
        """Bytes that did not decode are kept as surrogates, so that only their row is lost."""
        try:
            text.encode()
        except UnicodeEncodeError:
            return self._replace(problem=f"Some bytes do not decode. {ENCODING_HINT} cp1252.")
        return self


def numbered_lines(file: TextIO) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_CHARACTERS), ""), 1):
        if len(line) == MAX_LINE_CHARACTERS:
            raise InputError(f"Line {number} has more than {MAX_LINE_CHARACTERS:,} characters.")
        if number == 1 and "\0" in line:
            raise InputError(f"The file is not UTF-8 text. {ENCODING_HINT} utf-16.")
        yield number, line


def is_filler(text: str) -> bool:
    """An empty line, or the fence around a table that was pasted from a chat."""
    return bool(re.fullmatch(r"(```\w*)?", text.strip()))


def column_key(name: object) -> str:
    """Names count as the same whatever their case, outer spaces and word separators."""
    return " ".join(str(name).replace("_", " ").replace("-", " ").split()).casefold()
