"""A scan's output: resuming it, and never losing one that is there."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic_core import to_jsonable_python

from epgs_guard.errors import InputError
from epgs_guard.journal import Journal
from epgs_guard.scan.tables.records import Record
from epgs_guard.verdict import KEY, Verdict

SPREADSHEETS = (".csv", ".tsv")

Row = dict[str, Any]


def plain_fields(record: Record) -> Row:
    """The row as strict JSON can hold it: dates as text, bytes as base64, NaN as null."""
    fields = {name: value for name, value in record.fields.items() if name != KEY}
    text = json.dumps(fields, default=lambda v: to_jsonable_python(v, bytes_mode="base64"))
    return dict(json.loads(text, parse_constant=lambda _: None))


class Output:
    """Rows go to a hidden draft if the output is a spreadsheet, or is to replace an earlier one.

    `job` tells this scan's model and options from those of any other. A hidden note beside each
    file keeps it, so that none mixes the verdicts of two.
    """

    def __init__(self, path: Path, job: str, overwrite: bool) -> None:
        self.path, self._job = path, job
        self.is_spreadsheet = path.suffix.lower() in SPREADSHEETS
        draft = _hidden(path, ".jsonl")
        candidates = [draft] if self.is_spreadsheet else [draft, path]
        resumed = None if overwrite else next(filter(self._is_ours, candidates), None)
        holds_data = any(map(_holds_data, (path, draft)))
        if not (overwrite or resumed) and holds_data:
            raise InputError(
                f"{path} exists, and is not from a scan with this model and these options. "
                "Choose another --output, or pass --overwrite."
            )
        needs_draft = self.is_spreadsheet or holds_data
        self._journal = Journal(resumed or (draft if needs_draft else path))
        self._has_begun = resumed is not None
        self._last_line = b""

    def rows(self) -> Iterator[tuple[Row, Verdict]]:
        for number, line in enumerate(self._journal.lines() if self._has_begun else (), 1):
            try:
                fields = json.loads(line)
                verdict = Verdict.model_validate(fields.pop(KEY))
            except (ValueError, LookupError, TypeError, AttributeError) as error:
                raise InputError(
                    f"Line {number} of {self._journal.path} is damaged. Pass --overwrite."
                ) from error
            self._last_line = line
            yield fields, verdict

    def remove_last_row(self) -> None:
        """After reading all rows."""
        self._journal.remove_last(self._last_line)

    def append(self, results: Sequence[tuple[Record, Verdict]]) -> None:
        if not self._has_begun:  # Only now, so that a model that fails to load costs nothing.
            self._journal.path.write_bytes(b"")
            _note(self._journal.path).write_text(self._job)
            self._has_begun = True
        self._journal.append(
            plain_fields(record) | {KEY: verdict.model_dump(mode="json")}
            for record, verdict in results
        )

    def finish(self) -> None:
        """Put a draft in place, or remove it once the spreadsheet is written."""
        if (draft := self._journal.path) == self.path:
            return
        # People edit a spreadsheet, so it keeps no note, and is no scan's to replace.
        _note(self.path).unlink(missing_ok=True)
        if self.is_spreadsheet:
            _note(draft).unlink()
            draft.unlink()
        else:
            draft.replace(self.path)
            _note(draft).replace(_note(self.path))

    def _is_ours(self, file: Path) -> bool:
        return file.exists() and _note(file).exists() and _note(file).read_text() == self._job


@contextmanager
def open_output(path: Path, job: str, overwrite: bool) -> Iterator[Output]:
    try:
        with FileLock(_hidden(path, ".lock"), timeout=0):
            yield Output(path, job, overwrite)
    except Timeout:
        raise InputError(f"Another scan is writing {path}.") from None


def _hidden(path: Path, ending: str) -> Path:
    return path.with_name(f".{path.name}{ending}")


def _note(path: Path) -> Path:
    return _hidden(path, ".job")


def _holds_data(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0
