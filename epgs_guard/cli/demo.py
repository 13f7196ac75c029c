import typer

from epgs_guard.cli.common import DetectorOptions, ModelOption, reporting_errors
from epgs_guard.cli.display import show_calibration, show_verdict

SMALL_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"

EXAMPLES = (
    ("Who directed Jaws?", "Jaws was directed by Ridley Scott."),
    ("Who directed Jaws?", "Steven Spielberg"),
    ("Who wrote Emma?", "Jane Austen wrote it. She was born in Brazil."),
    ("Which gas makes fizzy drinks fizz?", "The bubbles are carbon dioxide."),
    ("Who won the 1931 Tour de France?", "I don't know."),
)


def demo(model: ModelOption = SMALL_MODEL) -> None:
    """Check a few example answers."""
    with reporting_errors():
        detector = DetectorOptions(model).load()
        verdicts = [detector.check(prompt, answer) for prompt, answer in EXAMPLES]
    for (prompt, _), verdict in zip(EXAMPLES, verdicts, strict=True):
        typer.secho(prompt, bold=True)
        show_verdict(verdict)
        typer.echo()
    show_calibration(verdicts[0])
