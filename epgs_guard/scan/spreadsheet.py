"""A scan's results as CSV."""

import csv
import json
import re
from pathlib import Path

from epgs_guard.files import replacing
from epgs_guard.scan.output import Output
from epgs_guard.verdict import KEY, Verdict

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@＝＋－＠]")
_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?")
_ADDED = [f"{KEY}.{name}" for name in ("kind", "flagged", "risk", "epgs", "doubtful", "error")]


def write_spreadsheet(output: Output, path: Path) -> None:
    found = {name: None for fields, _ in output.rows() for name in fields}
    names = [name for name in found if name not in _ADDED]
    # Excel reads UTF-8 only after a byte order mark.
    with (
        replacing(path) as draft,
        draft.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file,
    ):
        writer = csv.writer(file, delimiter="\t" if path.suffix.lower() == ".tsv" else ",")
        writer.writerow(map(_cell, [*names, *_ADDED]))
        for fields, verdict in output.rows():
            writer.writerow(map(_cell, [*map(fields.get, names), *_added(verdict)]))


def _added(verdict: Verdict) -> list[object]:
    doubtful = "; ".join(span.text for span in verdict.spans if span.flagged)
    return [verdict.kind, verdict.flagged, verdict.risk, verdict.epgs, doubtful, verdict.error]


def _cell(value: object) -> str:
    """Text that a spreadsheet would run as a formula gets the apostrophe that keeps it text."""
    if not isinstance(value, str):
        return "" if value is None else json.dumps(value, ensure_ascii=False)
    return f"'{value}" if _FORMULA.match(value) and not _NUMBER.fullmatch(value) else value
