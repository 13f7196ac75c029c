"""What the commands share: options, loading, and how errors end a run."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from epgs_guard.errors import EPGSError

if TYPE_CHECKING:
    from epgs_guard.detector import EPGSDetector

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
EXIT_FLAGGED = 1
EXIT_ERROR = 2


def _about_detector(help: str, *names: str) -> Any:
    return typer.Option(*names, help=help, rich_help_panel="Detector")


ModelOption = Annotated[str, _about_detector("A Hugging Face model's name or folder.")]
TableArgument = Annotated[Path, typer.Argument(help="A .jsonl, .csv, .tsv or .parquet file.")]
PromptColumn = Annotated[str, typer.Option(help="If there is none, `messages` is read.")]
AnswerColumn = Annotated[str, typer.Option(help="If there is none, the last message is read.")]
SourcesColumn = Annotated[
    str | None, typer.Option(help="A text or a list of texts. Default: `sources`, if there is one.")
]
Encoding = Annotated[str, typer.Option(help="Of a text file, such as cp1252 or utf-16.")]


@dataclass(frozen=True)
class DetectorOptions:
    model: ModelOption = DEFAULT_MODEL
    calibration: Annotated[Path | None, _about_detector("A file that calibrate wrote.")] = None
    thorough: Annotated[bool, _about_detector("Take a second look.", "--thorough")] = False
    chat: Annotated[bool, _about_detector("Whether a prompt is a user's turn, or raw text.")] = True
    masker: Annotated[str | None, _about_detector("claims, ner, gliner, llm or whole.")] = None
    location: Annotated[
        str | None, _about_detector("last_block, middle_block, final_norm, lm_head or a module.")
    ] = None
    perturbation: Annotated[
        str | None, _about_detector("end_noise, noise, prefix, paraphrase or dropout.")
    ] = None
    verifier: Annotated[str | None, _about_detector("An entailment model, or none.")] = None
    find_sources: Annotated[
        bool, _about_detector("Whether passages in a prompt serve as sources.")
    ] = True
    cache_bytes: Annotated[int | None, _about_detector("The prefix cache's bound.")] = None
    device: Annotated[str | None, _about_detector("Such as cpu or cuda:1.")] = None
    dtype: Annotated[str | None, _about_detector("float32, bfloat16 or float16.")] = None

    def given(self) -> dict[str, Any]:
        """Options left at None keep the library's defaults."""
        given = {name: value for name, value in vars(self).items() if value is not None}
        return given | ({"verifier": None} if self.verifier == "none" else {})

    def load(self) -> "EPGSDetector":
        from epgs_guard.detector import EPGSDetector

        given = self.given()
        return EPGSDetector.from_pretrained(given.pop("model"), **given)


def detector_command(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the fields of `DetectorOptions` as options, in place of its first one."""
    _, *own = inspect.signature(command).parameters.values()
    shared = inspect.signature(DetectorOptions).parameters

    @wraps(command)
    def run(**values: Any) -> None:
        with reporting_errors():
            command(DetectorOptions(**{name: values.pop(name) for name in shared}), **values)

    parameters = [*own, *shared.values()]
    vars(run)["__signature__"] = inspect.Signature(parameters)
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


@contextmanager
def reporting_errors() -> Iterator[None]:
    try:
        yield
    except EPGSError as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(EXIT_ERROR) from error
