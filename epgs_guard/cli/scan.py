import hashlib
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic_core import to_json
from typer.core import TyperCommand

from epgs_guard.cli.common import (
    EXIT_FLAGGED,
    AnswerColumn,
    DetectorOptions,
    Encoding,
    PromptColumn,
    SourcesColumn,
    TableArgument,
    detector_command,
)
from epgs_guard.errors import SettingsError
from epgs_guard.files import require_distinct
from epgs_guard.scan.job import Batch, Scan
from epgs_guard.scan.tables.table import Table
from epgs_guard.verdict import Verdict

_RAY_ADDRESS = re.compile(r"auto|local|.+:\d+")


class ScanCommand(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """typer has no option whose value may be left out, as that of `--ray` may."""
        filled = [
            "--ray=local" if word == "--ray" and not _RAY_ADDRESS.fullmatch(after) else word
            for word, after in zip(args, [*args[1:], ""], strict=False)
        ]
        return super().parse_args(ctx, filled)


@detector_command
def scan(
    options: DetectorOptions,
    file: TableArgument,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="A .jsonl or .csv file. Default: FILE.checked.jsonl"),
    ] = None,
    report: Annotated[
        Path | None, typer.Option(help="Write an HTML page with the riskiest answers first.")
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Start anew, in place of resuming.")
    ] = False,
    fail_on_flag: Annotated[
        bool, typer.Option("--fail-on-flag", help="Exit with 1 if any row is flagged or bad.")
    ] = False,
    max_flagged: Annotated[
        float | None, typer.Option(min=0, max=1, help="Exit with 1 if a larger share of them is.")
    ] = None,
    ray: Annotated[
        str | None,
        typer.Option(metavar="[ADDRESS]", help="Run on Ray. Without an address, start one here."),
    ] = None,
    actors: Annotated[
        int | None, typer.Option(min=1, help="On Ray. Default: one for each GPU or machine.")
    ] = None,
    prompt_column: PromptColumn = "prompt",
    answer_column: AnswerColumn = "answer",
    sources_column: SourcesColumn = None,
    encoding: Encoding = "utf-8-sig",
) -> None:
    """Check every row of a file. A stopped scan resumes when run again."""
    if actors and not ray:
        raise SettingsError("--actors needs --ray.")
    table = Table(
        path=file,
        prompt_column=prompt_column,
        answer_column=answer_column,
        sources_column=sources_column,
        encoding=encoding,
    )
    output = output or file.with_suffix(".checked.jsonl")
    given = options.given()
    if options.calibration:
        from epgs_guard.risk.calibration import Calibration

        require_distinct(options.calibration, output, report)
        given["calibration"] = Calibration.load(options.calibration)  # Ray sends it along.

    def runner(batches: Iterable[Batch]) -> Iterator[list[Verdict]]:
        if not ray:
            detector = options.load()
            return (detector.check_batch(**batch) for batch in batches)
        from epgs_guard.integrations.ray import run_on_ray

        verdicts: Iterator[list[Verdict]] = run_on_ray(batches, ray, actors, given)
        return verdicts

    deciding = {key: value for key, value in given.items() if key not in ("device", "cache_bytes")}
    job = hashlib.sha256(
        to_json([deciding, prompt_column, answer_column, sources_column])
    ).hexdigest()
    tally = Scan(table, output, report, job, overwrite).run(runner)
    typer.echo(f"{tally}\nWritten to {output}")
    allowed = 0 if fail_on_flag else max_flagged
    if allowed is not None and tally.flagged / tally.rows > allowed:
        raise typer.Exit(EXIT_FLAGGED)
