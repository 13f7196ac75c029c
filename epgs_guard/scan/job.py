"""The job: read, check, append; then the spreadsheet and the report."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from epgs_guard.errors import InputError
from epgs_guard.files import require_distinct
from epgs_guard.scan.journal import Journal, job_note, open_journal, plain_fields
from epgs_guard.scan.report import write_report
from epgs_guard.scan.spreadsheet import write_spreadsheet
from epgs_guard.scan.tables.reading import JSON_LINES
from epgs_guard.scan.tables.records import Record
from epgs_guard.scan.tables.table import Exchange, Table
from epgs_guard.scan.tally import Tally
from epgs_guard.verdict import Verdict

if TYPE_CHECKING:
    from epgs_guard.detector import EPGSDetector

BATCH = 64
SPREADSHEETS = (".csv", ".tsv")

# Gives the verdicts of each batch of prompts and answers, in order. It may read far ahead.
Pair = tuple[Any, Any]
Runner = Callable[[Iterable[list[Pair]]], Iterator[list[Verdict]]]


def run_with(detector: "EPGSDetector", batches: Iterable[list[Pair]]) -> Iterator[list[Verdict]]:
    for batch in batches:
        yield detector.check_batch([p for p, _ in batch], [a for _, a in batch])


@dataclass(frozen=True)
class Scan:
    table: Table
    output: Path
    report: Path | None
    job: str  # a digest of everything that verdicts depend on
    overwrite: bool

    def run(self, runner: Runner) -> Tally:
        self._require_safe_paths()
        total = self._count_rows()
        is_spreadsheet = self.output.suffix.lower() in SPREADSHEETS
        path = (
            self.output.with_name(f".{self.output.name}.jsonl") if is_spreadsheet else self.output
        )
        try:
            with open_journal(path, self.output, self.job, self.overwrite) as journal:
                tally = self._resume(journal)
                if tally.rows < total:
                    self._check_rest(runner, journal, tally, total)
                if self.report:
                    write_report(self.table, journal, tally, self.report)
                if is_spreadsheet:
                    write_spreadsheet(journal, self.output)
                    # People edit a spreadsheet, so from now on it is no scan's to replace.
                    job_note(self.output).unlink()
                    path.unlink()
        except OSError as error:
            raise InputError(f"Cannot write the results: {error}. Run again to resume.") from error
        return tally

    def _require_safe_paths(self) -> None:
        require_distinct(self.table.path, self.output, self.report)
        if self.output.suffix.lower() not in (*JSON_LINES, *SPREADSHEETS):
            raise InputError(f"The output must end in .jsonl, .csv or .tsv, unlike {self.output}.")

    def _count_rows(self) -> int:
        """A file in which no row can be checked is refused before a model is loaded."""
        total, first_problem, has_good_row = 0, None, False
        for record in self.table.records():
            total += 1
            if not has_good_row:
                outcome = self._read(record)
                has_good_row = not (isinstance(outcome, Verdict) and outcome.error)
                first_problem = first_problem or getattr(outcome, "error", None)
        if not has_good_row:
            raise InputError(f"{self.table.path} has no row to check. {first_problem or ''}")
        return total

    def _resume(self, journal: Journal) -> Tally:
        tally, records = Tally(), self.table.records()
        for fields, verdict in journal.rows():
            if not (record := next(records, None)) or plain_fields(record) != fields:
                raise InputError(
                    f"{self.output} holds other rows than {self.table.path} begins with. "
                    "Choose another --output, or pass --overwrite."
                )
            tally.add(verdict)
        return tally

    def _check_rest(self, runner: Runner, journal: Journal, tally: Tally, total: int) -> None:
        # The file is read twice, so that the runner's lead costs no memory here.
        to_check = (
            [(e.prompt, e.answer) for _, e in batch if isinstance(e, Exchange)]
            for batch in self._batches(tally.rows, total)
        )
        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        with Progress(*columns, console=Console(stderr=True, soft_wrap=True)) as progress:
            task = progress.add_task("Scanning", total=total, completed=tally.rows)
            batches = self._batches(tally.rows, total)
            for batch, verdicts in zip(batches, runner(to_check), strict=True):
                checked = iter(verdicts)
                results = [
                    (record, _numbered(record, next(checked)) if isinstance(e, Exchange) else e)
                    for record, e in batch
                ]
                journal.append(results)
                for _, verdict in results:
                    tally.add(verdict)
                    if verdict.error:
                        progress.console.print(ascii(verdict.error)[1:-1], markup=False)
                progress.update(task, completed=tally.rows)

    def _batches(self, start: int, end: int) -> Iterator[list[tuple[Record, Exchange | Verdict]]]:
        records = islice(self.table.records(), start, end)
        while batch := list(islice(records, BATCH)):
            yield [(record, self._read(record)) for record in batch]

    def _read(self, record: Record) -> Exchange | Verdict:
        try:
            exchange = self.table.exchange(record)
            if exchange.answer is None:
                raise self.table.missing(record, self.table.answer_column)
        except InputError as error:
            return _numbered(record, Verdict.not_checked("", error, flagged=True))
        if exchange.only_calls_tool:
            return Verdict.unscored(exchange.answer)
        return exchange


def _numbered(record: Record, verdict: Verdict) -> Verdict:
    error = verdict.error and f"Row {record.number}: {verdict.error}"
    return verdict.model_copy(update={"error": error}) if error else verdict
