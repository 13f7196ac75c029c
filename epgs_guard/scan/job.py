"""The job: read, check, append; then the spreadsheet and the report."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from epgs_guard.errors import InputError
from epgs_guard.files import require_distinct
from epgs_guard.scan.output import SPREADSHEETS, Output, Row, open_output, plain_fields
from epgs_guard.scan.report import write_report
from epgs_guard.scan.snapshot import Snapshot
from epgs_guard.scan.spreadsheet import write_spreadsheet
from epgs_guard.scan.tables.reading import JSON_LINES
from epgs_guard.scan.tables.records import Record
from epgs_guard.scan.tables.table import Case, Table
from epgs_guard.scan.tally import Tally
from epgs_guard.verdict import Verdict

Batch = dict[str, Any]  # the arguments of `check_batch`
# Gives the verdicts of each batch, in order. It may read far ahead.
Runner = Callable[[Iterable[Batch]], Iterator[list[Verdict]]]


@dataclass(frozen=True)
class Scan:
    table: Table
    output: Path
    report: Path | None
    job: str  # a digest of everything that verdicts depend on
    overwrite: bool

    def run(self, runner: Runner) -> Tally:
        self._require_safe_paths()
        self._require_a_good_row()
        snapshot = Snapshot(self.table)
        try:
            with open_output(self.output, self.job, self.overwrite) as output:
                tally = self._resume(snapshot, output)
                if tally.rows < snapshot.size:
                    self._check_rest(runner, snapshot, output, tally)
                if self.report:
                    write_report(self.table, snapshot, output, tally, self.report)
                if output.is_spreadsheet:
                    write_spreadsheet(output, self.output)
                output.finish()
        except OSError as error:
            raise InputError(f"Cannot write the results: {error}. Run again to resume.") from error
        tally.unfinished_line = snapshot.unfinished.number if snapshot.unfinished else None
        return tally

    def _require_safe_paths(self) -> None:
        require_distinct(self.table.path, self.output, self.report)
        if self.output.suffix.lower() not in (*JSON_LINES, *SPREADSHEETS):
            raise InputError(f"The output must end in .jsonl, .csv or .tsv, unlike {self.output}.")

    def _require_a_good_row(self) -> None:
        """A file in which no row can be checked is refused before a model is loaded."""
        first_problem = None
        for outcome in map(self._read, self.table.records()):
            if isinstance(outcome, Case):
                return
            first_problem = first_problem or outcome.error
        raise InputError(f"{self.table.path} has no row to check. {first_problem or ''}")

    def _resume(self, snapshot: Snapshot, output: Output) -> Tally:
        tally, records, written = Tally(), snapshot.records(), output.rows()
        for fields, verdict in written:
            now = plain_fields(record) if (record := next(records, None)) else None
            if now == fields:
                tally.add(verdict)
            elif now and _is_start_of(fields, now) and not next(written, None):
                output.remove_last_row()
            else:
                raise InputError(
                    f"{self.output} holds other rows than {self.table.path} begins with. "
                    "Choose another --output, or pass --overwrite."
                )
        return tally

    def _check_rest(self, runner: Runner, snapshot: Snapshot, output: Output, tally: Tally) -> None:
        # The file is read twice, so that the runner's lead costs no memory here.
        ahead, batches = (self._cases(snapshot, tally.rows) for _ in range(2))
        to_check = (
            _batch([case for _, case in batch if isinstance(case, Case)]) for batch in ahead
        )
        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        with Progress(*columns, console=Console(stderr=True, soft_wrap=True)) as progress:
            task = progress.add_task("Scanning", total=snapshot.size, completed=tally.rows)
            for batch, verdicts in zip(batches, runner(to_check), strict=True):
                checked = iter(verdicts)
                results = [
                    (record, _numbered(record, next(checked)) if isinstance(case, Case) else case)
                    for record, case in batch
                ]
                output.append(results)
                for _, verdict in results:
                    tally.add(verdict)
                    if verdict.error:
                        progress.console.print(ascii(verdict.error)[1:-1], markup=False)
                progress.update(task, completed=tally.rows)

    def _cases(
        self, snapshot: Snapshot, start: int
    ) -> Iterator[list[tuple[Record, Case | Verdict]]]:
        return ([(row, self._read(row)) for row in batch] for batch in snapshot.batches(start))

    def _read(self, record: Record) -> Case | Verdict:
        try:
            case = self.table.case(record)
            if case.answer is None:
                raise self.table.missing(record, self.table.answer_column)
        except InputError as error:
            return _numbered(record, Verdict.not_checked("", error, flagged=True))
        return case


def _batch(cases: list[Case]) -> Batch:
    names = ("prompts", "answers", "tools", "template_arguments", "sources")
    return {name: [case[column] for case in cases] for column, name in enumerate(names)}


def _is_start_of(earlier: Row, now: Row) -> bool:
    """Half a line of CSV reads like a whole one, until the rest comes."""
    return all(
        isinstance(text, str) and str(now.get(name)).startswith(text)
        for name, text in earlier.items()
    )


def _numbered(record: Record, verdict: Verdict) -> Verdict:
    error = verdict.error and f"Row {record.number}: {verdict.error}"
    return verdict.model_copy(update={"error": error}) if error else verdict
