import typer

from epgs_guard.cli.common import DetectorOptions, ModelOption, reporting_errors
from epgs_guard.cli.display import show_calibration, show_verdict

SMALL_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"

POLICY = ["Harbor costs $24 per month. Monthly plans are not refundable."]
EXAMPLES = (
    ("Can I get a refund?", "Yes, monthly plans can be refunded.", POLICY),
    ("What does Harbor cost?", "You pay $24 a month.", POLICY),
    ("Who directed Jaws?", "Jaws was directed by Ridley Scott.", None),
    ("Who directed Jaws?", "Steven Spielberg", None),
    ("Who wrote Emma?", "Jane Austen wrote it. She was born in Brazil.", None),
    ("Who won the 1931 Tour de France?", "I don't know.", None),
)


def demo(model: ModelOption = SMALL_MODEL) -> None:
    """Check a few example answers."""
    with reporting_errors():
        detector = DetectorOptions(model).load()
        verdicts = [detector.check(*exchange, sources=sources) for *exchange, sources in EXAMPLES]
    for (prompt, _, sources), verdict in zip(EXAMPLES, verdicts, strict=True):
        for source in sources or ():
            typer.secho(f"Source: {source}", dim=True)
        typer.secho(prompt, bold=True)
        show_verdict(verdict)
        typer.echo()
    for verdict in {v.calibration: v for v in verdicts}.values():
        show_calibration(verdict)
