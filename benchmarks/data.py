"""The question and answer files that the benchmarks read."""

import json
import re
import string
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from rich.progress import track

Row = dict[str, Any]

DATA = Path("../shared/data")
RUNS = Path("runs")


def read_rows(path: Path) -> list[Row]:
    with path.open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def normalise(text: str) -> str:
    words = re.sub(f"[{re.escape(string.punctuation)}]", " ", text.lower()).split()
    return " ".join(word for word in words if word not in {"a", "an", "the"})


def matches_reference(answer: str, references: Sequence[str], question: str) -> bool:
    """Whether the answer holds, as whole words, a reference that the question does not."""
    answer, question = f" {normalise(answer)} ", f" {normalise(question)} "
    aliases = [f" {alias} " for alias in map(normalise, references) if alias]
    return any(alias in answer and alias not in question for alias in aliases)


def reserved_wordings(data: Path) -> set[str]:
    """The questions of the `answers_*.jsonl` files, on which nothing may be fitted."""
    test_ids = {row["id"] for path in data.glob("answers_*.jsonl") for row in read_rows(path)}
    if not test_ids:
        raise FileNotFoundError(f"{data} has no answers_*.jsonl, so the test set is unknown.")
    questions = read_rows(data / "triviaqa.jsonl") + read_rows(data / "nq_open.jsonl")
    return {normalise(row["question"]) for row in questions if row["id"] in test_ids}


def questions_outside_test_set(data: Path, name: str) -> list[Row]:
    reserved = reserved_wordings(data)
    questions = read_rows(data / f"{name}.jsonl")
    return [row for row in questions if normalise(row["question"]) not in reserved]


def run_resumably(
    rows: Sequence[Row], results: Path, work: Callable[[Sequence[Row]], Iterable[Row]], batch: int
) -> list[Row]:
    """Each row with what `work` adds to it. Results are stored as they come, and reused."""
    results.parent.mkdir(parents=True, exist_ok=True)
    results.touch()
    done = {row["id"] for row in read_rows(results)}
    todo = [row for row in rows if row["id"] not in done]
    for start in track(range(0, len(todo), batch), results.stem, disable=not todo):
        chunk = todo[start : start + batch]
        lines = [
            json.dumps({"id": row["id"], **result}) + "\n"
            for row, result in zip(chunk, work(chunk), strict=True)
        ]
        with results.open("a", encoding="utf-8") as file:
            file.write("".join(lines))
    stored = {row["id"]: row for row in read_rows(results)}
    return [row | stored[row["id"]] for row in rows]
