"""A scan's results as one HTML page, with the riskiest answers first."""

import heapq
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, PackageLoader

from epgs_guard.files import replacing
from epgs_guard.inputs.prompts import read_prompt
from epgs_guard.scan.output import Output
from epgs_guard.scan.snapshot import Snapshot
from epgs_guard.scan.tables.records import Record
from epgs_guard.scan.tables.table import Table
from epgs_guard.scan.tally import Tally
from epgs_guard.verdict import Span, Verdict

RISKIEST_SHOWN = 500
ERRORS_SHOWN = 100
PROMPT_CHARACTERS = 400


class Entry(NamedTuple):
    number: int
    question: str
    pieces: list[tuple[str, Span | None]]
    verdict: Verdict


def write_report(
    table: Table, snapshot: Snapshot, output: Output, tally: Tally, path: Path
) -> None:
    def results() -> Iterator[tuple[Record, Verdict]]:
        return zip(snapshot.records(), (verdict for _, verdict in output.rows()), strict=False)

    scored = (result for result in results() if result[1].risk is not None)
    riskiest = heapq.nlargest(RISKIEST_SHOWN, scored, key=lambda result: result[1].risk or 0)
    errors = (verdict.error for _, verdict in output.rows() if verdict.error)
    templates = Environment(loader=PackageLoader(__package__, "."), autoescape=True)
    page = templates.get_template("report.html").render(
        name=table.path.name,
        tally=tally,
        entries=[_entry(table, *result) for result in riskiest],
        errors=list(islice(errors, ERRORS_SHOWN)),
    )
    with replacing(path) as draft:
        draft.write_text(page, encoding="utf-8", errors="replace")


def _entry(table: Table, record: Record, verdict: Verdict) -> Entry:
    question = read_prompt(table.case(record).prompt, string_is_user_turn=False).text
    if len(question) > PROMPT_CHARACTERS:
        question = "…" + question[-PROMPT_CHARACTERS:]
    pieces: list[tuple[str, Span | None]] = []
    done = 0
    for span in verdict.spans:
        pieces += [(verdict.answer[done : span.start], None), (span.text, span)]
        done = span.end
    return Entry(record.number, question, [*pieces, (verdict.answer[done:], None)], verdict)
