"""The question and answer files that the benchmarks read."""

import json
import re
import string
from collections.abc import Sequence
from pathlib import Path
from typing import Any

Row = dict[str, Any]

DATA = Path("../shared/data")
RUNS = Path("runs")


def read_rows(path: Path) -> list[Row]:
    with path.open(encoding="utf-8-sig") as lines:
        return [json.loads(line) for line in lines if line.strip()]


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
