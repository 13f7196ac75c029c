"""What guarding costs, as ratios measured side by side: `python -m benchmarks.speed`."""

from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Table

from benchmarks.data import DATA, read_rows
from benchmarks.speed_check import as_chat, time_checks
from benchmarks.speed_generation import time_generation
from benchmarks.speed_langchain import longest_loop_stall, time_langchain
from benchmarks.timing import Ratio
from epgs_guard.loading import load


class Part(StrEnum):
    check = "check"
    generation = "generation"
    langchain = "langchain"


def show(baseline: str, ratios: Sequence[Ratio]) -> None:
    table = Table("Case", f"× {baseline}", "Limit", "ms", "Baseline ms")
    for name, seconds, baseline_seconds, runs, limit in ratios:
        milliseconds = (f"{1000 * total / runs:.0f}" for total in (seconds, baseline_seconds))
        table.add_row(name, f"{seconds / baseline_seconds:.2f}", str(limit or ""), *milliseconds)
    Console(width=100).print(table)


def main(
    parts: Annotated[list[Part] | None, typer.Argument(help="All, if none is named.")] = None,
    model: str = "HuggingFaceTB/SmolLM2-360M-Instruct",
    data: Path = DATA,
    items: Annotated[int, typer.Option(min=1, help="How many checks to time.")] = 32,
) -> None:
    parts = parts or list(Part)
    loaded = load(model)
    print(f"{model}, {loaded[0].dtype}, {loaded[0].device}")
    if Part.check in parts:
        rows = read_rows(data / "answers_nq_brief.jsonl")[: items + 1]
        show("a plain forward pass", time_checks(*loaded, rows))
        chats = [as_chat(loaded[1], row) for row in rows]
        show("a plain forward pass of a chat", time_checks(*loaded, chats, "defaults"))
    if Part.generation in parts:
        show("plain generation", time_generation(*loaded))
    if Part.langchain in parts:
        show("a bare check", time_langchain(*loaded))
        print(f"Longest stall of the event loop: {1000 * longest_loop_stall(*loaded):.0f} ms")


if __name__ == "__main__":
    typer.run(main)
