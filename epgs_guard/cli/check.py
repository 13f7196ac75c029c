from typing import Annotated

import typer

from epgs_guard.cli.common import EXIT_FLAGGED, DetectorOptions, detector_command
from epgs_guard.cli.display import show_calibration, show_verdict


@detector_command
def check(
    options: DetectorOptions,
    prompt: Annotated[str, typer.Argument(help="What was asked.")],
    answer: Annotated[str, typer.Argument(help="The answer to judge.")],
    json: Annotated[bool, typer.Option("--json", help="Print the verdict as JSON.")] = False,
    fail_on_flag: Annotated[
        bool, typer.Option("--fail-on-flag", help="Exit with 1 if the answer is flagged.")
    ] = False,
) -> None:
    """Check one answer, and show its doubtful words."""
    verdict = options.load().check(prompt, answer)
    if json:
        typer.echo(verdict.model_dump_json())
    else:
        show_verdict(verdict)
        show_calibration(verdict)
    if fail_on_flag and verdict.flagged:
        raise typer.Exit(EXIT_FLAGGED)
