"""The JSONL that a scan appends to, and from which a killed scan resumes."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from filelock import FileLock, Timeout
from pydantic_core import to_jsonable_python

from epgs_guard.errors import InputError
from epgs_guard.scan.tables.records import Record
from epgs_guard.verdict import KEY, Verdict

Row = dict[str, Any]


def plain_fields(record: Record) -> Row:
    """The row as strict JSON can hold it: dates as text, bytes as base64, NaN as null."""
    fields = {name: value for name, value in record.fields.items() if name != KEY}
    text = json.dumps(fields, default=lambda v: to_jsonable_python(v, bytes_mode="base64"))
    return dict(json.loads(text, parse_constant=lambda _: None))


class Journal:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def rows(self) -> Iterator[tuple[Row, Verdict]]:
        """What is written so far. A line that a kill cut short is removed."""
        self._file.seek(0)
        for number, line in enumerate(iter(self._file.readline, b""), 1):
            if line.startswith(b"{") and not line.endswith(b"\n"):
                self._file.truncate(self._file.tell() - len(line))
                return
            try:
                fields = json.loads(line)
                verdict = Verdict.model_validate(fields.pop(KEY))
            except (ValueError, LookupError, TypeError, AttributeError) as error:
                raise InputError(
                    f"Line {number} of {self._file.name} is damaged. Pass --overwrite."
                ) from error
            yield fields, verdict

    def append(self, results: Sequence[tuple[Record, Verdict]]) -> None:
        for record, verdict in results:
            row = plain_fields(record) | {KEY: verdict.model_dump(mode="json")}
            # A lone surrogate becomes the escape that JSON has for it.
            self._file.write(json.dumps(row, ensure_ascii=False).encode(errors="backslashreplace"))
            self._file.write(b"\n")
        self._file.flush()
        os.fsync(self._file.fileno())


def job_note(output: Path) -> Path:
    return output.with_name(f".{output.name}.job")


@contextmanager
def open_journal(path: Path, output: Path, job: str, overwrite: bool) -> Iterator[Journal]:
    """`job` tells this scan's model and options from those of any other.

    A hidden note beside the output keeps it, so that no file mixes the verdicts of two.
    """
    note = job_note(output)
    try:
        with FileLock(note.with_suffix(".lock"), timeout=0):
            is_ours = note.exists() and note.read_text() == job
            holds_data = any(file.exists() and file.stat().st_size for file in (path, output))
            if holds_data and not (is_ours or overwrite):
                raise InputError(
                    f"{output} exists, and is not from a scan with this model and these options. "
                    "Choose another --output, or pass --overwrite."
                )
            with path.open("a+b") as file:
                if overwrite:
                    file.truncate(0)
                note.write_text(job)
                yield Journal(file)
    except Timeout:
        raise InputError(f"Another scan is writing {output}.") from None
