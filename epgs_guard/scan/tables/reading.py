"""A file → its rows, one at a time."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from pydantic_core import from_json

from epgs_guard.errors import InputError
from epgs_guard.scan.tables.delimited import read_delimited
from epgs_guard.scan.tables.records import ENCODING_HINT, Record, is_filler, numbered_lines

JSON_LINES = (".jsonl", ".ndjson", ".json")
DELIMITED = (".csv", ".tsv", ".txt")
PARQUET = (".parquet", ".pq")
PARQUET_ROWS = 256


def read_table(path: Path, wanted: Sequence[str], encoding: str) -> Iterator[Record]:
    """Empty rows are left out. A row that cannot be read says why, and the others go on."""
    ending = path.suffix.lower()
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    if ending not in (*JSON_LINES, *DELIMITED, *PARQUET):
        raise InputError(f"Cannot tell the format of {path}. Use .jsonl, .csv, .tsv or .parquet.")
    try:
        if ending in PARQUET:
            yield from _read_parquet(path)
            return
        with path.open(encoding=encoding, errors="surrogateescape", newline="") as file:
            lines = numbered_lines(file)
            yield from read_delimited(lines, wanted) if ending in DELIMITED else _read_json(lines)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
    except (UnicodeError, LookupError) as error:
        raise InputError(f"Cannot read {path}: {error}. {ENCODING_HINT} cp1252.") from error


def _read_json(lines: Iterator[tuple[int, str]]) -> Iterator[Record]:
    for number, line in lines:
        if is_filler(line):
            continue
        if number == 1 and (line.strip() in ("[", "{") or line.lstrip().startswith("[{")):
            raise InputError(
                "The file is one JSON document, but JSON Lines has an object on each line. "
                "For a list, convert it with: jq -c '.[]'"
            )
        try:
            fields = json.loads(line)
        except (ValueError, RecursionError) as error:
            problem = f"Not JSON: {getattr(error, 'msg', error)}."
            yield Record.unreadable(number, line, problem, begins_well=_begins_an_object(line))
            continue
        if isinstance(fields, dict):
            yield Record(number, fields).checked_against(line)
        else:
            yield Record.unreadable(number, line, "Not a JSON object.")


def _begins_an_object(line: str) -> bool:
    try:
        return isinstance(from_json(line.encode(errors="replace"), allow_partial=True), dict)
    except ValueError:
        return False


def _read_parquet(path: Path) -> Iterator[Record]:
    import pyarrow
    from pyarrow.parquet import ParquetFile

    try:
        with ParquetFile(path, buffer_size=1024**2, pre_buffer=False) as file:
            rows = (row for batch in file.iter_batches(PARQUET_ROWS) for row in batch.to_pylist())
            for number, row in enumerate(rows, 1):
                if any(value is not None for value in row.values()):
                    yield Record(number, row)
    except (pyarrow.ArrowException, ValueError) as error:
        raise InputError(f"Cannot read {path} as Parquet: {error}") from error
