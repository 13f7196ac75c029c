from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic_core import from_json

from epgs_guard.cli.common import EXIT_FLAGGED, DetectorOptions, detector_command
from epgs_guard.cli.display import show_calibration, show_verdict
from epgs_guard.errors import InputError


@detector_command
def check(
    options: DetectorOptions,
    prompt: Annotated[str, typer.Argument(help="What was asked.")],
    answer: Annotated[str, typer.Argument(help="The answer to judge.")],
    source: Annotated[
        list[str] | None, typer.Option(metavar="TEXT", help="What it must agree with. Repeatable.")
    ] = None,
    source_file: Annotated[
        list[Path] | None, typer.Option(help="The same, from a UTF-8 text file.")
    ] = None,
    tools: Annotated[
        str | None, typer.Option(metavar="JSON", help="A list of tool schemas, for the template.")
    ] = None,
    template_arguments: Annotated[
        str | None, typer.Option(metavar="JSON", help='Such as {"enable_thinking": false}.')
    ] = None,
    json: Annotated[bool, typer.Option("--json", help="Print the verdict as JSON.")] = False,
    fail_on_flag: Annotated[
        bool, typer.Option("--fail-on-flag", help="Exit with 1 if the answer is flagged.")
    ] = False,
) -> None:
    """Check one answer, and show its doubtful words."""
    schemas, arguments = (
        _parsed("--tools", tools),
        _parsed("--template-arguments", template_arguments),
    )
    sources = [*(source or ()), *map(_text_in, source_file or ())] or None
    verdict = options.load().check(
        prompt, answer, sources=sources, tools=schemas, template_arguments=arguments
    )
    if json:
        typer.echo(verdict.model_dump_json())
    else:
        show_verdict(verdict)
        show_calibration(verdict)
    if fail_on_flag and verdict.flagged:
        raise typer.Exit(EXIT_FLAGGED)


def _text_in(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"Cannot read {path} as UTF-8 text: {error}") from error


def _parsed(option: str, text: str | None) -> Any:
    try:
        return None if text is None else from_json(text)
    except ValueError as error:
        raise InputError(f"{option} takes JSON: {error}.") from error
