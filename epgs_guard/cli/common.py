"""What the commands share: options, loading, and how errors end a run."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any

import typer

from epgs_guard.errors import EPGSError

if TYPE_CHECKING:
    from epgs_guard.detector import EPGSDetector

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
EXIT_FLAGGED = 1
EXIT_ERROR = 2

ModelOption = Annotated[str, typer.Option(help="A Hugging Face model's name or folder.")]


def load_detector(model: str, **options: Any) -> "EPGSDetector":
    """Options left at None keep the library's defaults."""
    from epgs_guard.detector import EPGSDetector

    given = {name: value for name, value in options.items() if value is not None}
    return EPGSDetector.from_pretrained(model, **given)


@contextmanager
def reporting_errors() -> Iterator[None]:
    try:
        yield
    except EPGSError as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(EXIT_ERROR) from error
