from typing import Annotated

import typer

from epgs_guard.cli.common import (
    DEFAULT_MODEL,
    EXIT_FLAGGED,
    ModelOption,
    load_detector,
    reporting_errors,
)
from epgs_guard.cli.display import show_calibration, show_verdict


def check(
    prompt: Annotated[str, typer.Argument(help="What was asked.")],
    answer: Annotated[str, typer.Argument(help="The answer to judge.")],
    model: ModelOption = DEFAULT_MODEL,
    chat: Annotated[
        bool, typer.Option(help="Whether the prompt is a user's turn, or else raw text.")
    ] = True,
    masker: Annotated[
        str | None, typer.Option(help="claims (default), ner, gliner, llm or whole.")
    ] = None,
    location: Annotated[
        str | None,
        typer.Option(help="last_block (default), middle_block, final_norm, lm_head or a module."),
    ] = None,
    perturbation: Annotated[
        str | None, typer.Option(help="end_noise (default), noise, prefix, paraphrase or dropout.")
    ] = None,
    device: Annotated[str | None, typer.Option(help="Such as cpu or cuda:1.")] = None,
    dtype: Annotated[str | None, typer.Option(help="float32, bfloat16 or float16.")] = None,
    json: Annotated[bool, typer.Option("--json", help="Print the verdict as JSON.")] = False,
    fail_on_flag: Annotated[
        bool, typer.Option("--fail-on-flag", help="Exit with 1 if the answer is flagged.")
    ] = False,
) -> None:
    """Check one answer, and show its doubtful words."""
    with reporting_errors():
        detector = load_detector(
            model,
            chat=chat,
            masker=masker,
            location=location,
            perturbation=perturbation,
            device=device,
            dtype=dtype,
        )
        verdict = detector.check(prompt, answer)
    if json:
        typer.echo(verdict.model_dump_json())
    else:
        show_verdict(verdict)
        show_calibration(verdict)
    if fail_on_flag and verdict.flagged:
        raise typer.Exit(EXIT_FLAGGED)
