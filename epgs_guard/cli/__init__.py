"""The `epgs-guard` command."""

import typer

from epgs_guard.cli.calibrate import calibrate
from epgs_guard.cli.check import check
from epgs_guard.cli.demo import demo
from epgs_guard.cli.scan import ScanCommand, scan
from epgs_guard.cli.serve import serve

app = typer.Typer(
    help="Says how likely an LLM's answer is wrong, and which words are.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(check)
app.command(cls=ScanCommand)(scan)
app.command()(calibrate)
app.command()(serve)
app.command()(demo)
