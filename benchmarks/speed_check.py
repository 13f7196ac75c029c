"""What a check costs, in plain forward passes: `python -m benchmarks.speed`.

One plain forward pass reads the same prompt and answer, with logits for the answer only. Each
case is timed right beside it, item by item, so that the machine's load cancels out.
"""

import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
import typer
from rich.console import Console
from rich.progress import track
from rich.table import Table

from benchmarks.data import DATA, Row, read_rows
from epgs_guard import EPGSDetector
from epgs_guard.loading import load

BATCH = 8


class Case(NamedTuple):
    name: str
    detector: EPGSDetector
    cold: bool = False
    batched: bool = False
    limit: float | None = None


def cases(model: Any, tokenizer: Any) -> list[Case]:
    paper = partial(EPGSDetector.paper, model, tokenizer)
    defaults = partial(EPGSDetector, model, tokenizer, chat=False)
    # Each case has its own detector, so that none finds an item that another has cached.
    return [
        Case("paper setting, plain autograd", paper(engine="plain")),
        Case("paper setting, cold", paper(), cold=True, limit=1.9),
        Case("paper setting, prefix cached", paper()),
        Case("defaults, cold", defaults(), cold=True, limit=1.4),
        Case("defaults, prefix cached", defaults(), limit=0.47),
        Case(f"defaults, prefix cached, batches of {BATCH}", defaults(), batched=True),
    ]


def forward_seconds(model: Any, tokenizer: Any, row: Row) -> float:
    ids = tokenizer(row["prompt"] + row["answer"], return_tensors="pt").input_ids.to(model.device)
    answer_tokens = ids.shape[1] - len(tokenizer(row["prompt"]).input_ids)
    with torch.inference_mode():
        # Reading a value back waits for a GPU to finish.
        return _seconds(
            lambda: (
                model(ids, use_cache=False, logits_to_keep=answer_tokens + 1).logits.max().item()
            )
        )


def case_seconds(case: Case, rows: Sequence[Row]) -> float:
    prompts, answers = [row["prompt"] for row in rows], [row["answer"] for row in rows]
    if case.cold:
        case.detector.clear_cache()
    if case.batched:
        return _seconds(lambda: case.detector.check_batch(prompts, answers))
    return _seconds(lambda: list(map(case.detector.check, prompts, answers)))


def _seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def main(
    model: str = "HuggingFaceTB/SmolLM2-360M-Instruct",
    data: Path = DATA,
    items: int = typer.Option(32, min=1),
) -> None:
    language_model, tokenizer = load(model)
    warm_up, *rows = read_rows(data / "answers_nq_brief.jsonl")[: items + 1]
    timed = cases(language_model, tokenizer)
    forward_seconds(language_model, tokenizer, warm_up)
    for case in timed:
        case_seconds(case, [warm_up])

    forward, seconds = 0.0, [0.0] * len(timed)
    for start in track(range(0, len(rows), BATCH), "Timing", transient=True, auto_refresh=False):
        batch = rows[start : start + BATCH]
        for row in batch:
            forward += forward_seconds(language_model, tokenizer, row)
            for number, case in enumerate(timed):
                if not case.batched:
                    seconds[number] += case_seconds(case, [row])
        for number, case in enumerate(timed):
            if case.batched:
                seconds[number] += case_seconds(case, batch)

    table = Table("Case", "Forward passes", "Limit", "ms an item")
    table.add_row("plain forward pass", "1.00", "", f"{1000 * forward / len(rows):.0f}")
    for case, total in zip(timed, seconds, strict=True):
        limit = str(case.limit or "")
        table.add_row(case.name, f"{total / forward:.2f}", limit, f"{1000 * total / len(rows):.0f}")
    print(f"{model}, {language_model.dtype}, {language_model.device}, {len(rows)} items")
    Console().print(table)


if __name__ == "__main__":
    typer.run(main)
