from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

import typer

from epgs_guard.cli.common import (
    AnswerColumn,
    DetectorOptions,
    Encoding,
    PromptColumn,
    SourcesColumn,
    TableArgument,
    detector_command,
)
from epgs_guard.errors import InputError
from epgs_guard.files import require_distinct
from epgs_guard.scan.tables.table import Table
from epgs_guard.verdict import Score

MAX_NEW_TOKENS = 64


@detector_command
def calibrate(
    options: DetectorOptions,
    file: TableArgument,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Default: FILE.calibration.json")
    ] = None,
    max_false_alarms: Annotated[
        float, typer.Option(help="The share of right answers that may be flagged.")
    ] = 0.1,
    score: Annotated[Score, typer.Option(help="epgs is the paper's score alone.")] = "risk",
    base_rate: Annotated[
        float | None, typer.Option(help="The share of wrong answers in real traffic.")
    ] = None,
    plot: Annotated[Path | None, typer.Option(help="Draw the plots to this .png or .svg.")] = None,
    max_new_tokens: Annotated[
        int, typer.Option(min=1, help="For the answers that the model writes.")
    ] = MAX_NEW_TOKENS,
    prompt_column: PromptColumn = "prompt",
    answer_column: AnswerColumn = "answer",
    sources_column: SourcesColumn = None,
    encoding: Encoding = "utf-8-sig",
) -> None:
    """Set the false-alarm rate on your own examples.

    A row has prompt, answer and correct, or prompt and the reference answers under `answers`.
    """
    from epgs_guard.calibration.calibrating import Goal

    output = output or file.with_suffix(".calibration.json")
    require_distinct(file, output, plot)
    # Bad options should fail before a model is loaded.
    Goal(max_false_alarms=max_false_alarms, score=score, base_rate=base_rate)
    if plot:
        import_module("epgs_guard.risk.plots")
    examples = _examples(
        Table(
            path=file,
            prompt_column=prompt_column,
            answer_column=answer_column,
            sources_column=sources_column,
            encoding=encoding,
        )
    )
    arguments: dict[str, Any] = {}
    if any(example["answer"] is None for example in examples):
        # After a raw prompt with examples, a model would go on to write more of them.
        arguments = {"max_new_tokens": max_new_tokens}
        arguments |= {} if options.chat else {"stop_strings": "\n"}
    calibration = options.load().calibrate(
        examples,
        max_false_alarms,
        score=score,
        base_rate=base_rate,
        name=file.stem,
        **arguments,
    )
    calibration.save(output)
    for own in filter(None, (calibration, calibration.other)):
        typer.echo(f"Answers {'with' if own.with_sources else 'without'} sources: {own.report}")
    typer.echo(f"Saved. Use it with: --calibration {output}")
    if plot:
        calibration.plot(plot)


def _examples(table: Table) -> list[dict[str, Any]]:
    """One bad row stops the run: leaving rows out could bias the rate that is promised."""
    from epgs_guard.calibration.examples import read_example

    examples = []
    for record in table.records():
        try:
            examples.append(table.example(record))
            read_example(examples[-1])
        except InputError as error:
            raise InputError(f"Row {record.number} of {table.path}: {error}") from error
    return examples
