"""The `epgs-guard` command."""

import typer

from epgs_guard.cli.check import check
from epgs_guard.cli.demo import demo

app = typer.Typer(
    help="Says how likely an LLM's answer is wrong, and which words are.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(check)
app.command()(demo)
