"""Delivered answers, and how many are right: `python -m benchmarks.accuracy.delivery`.

The model answers TriviaQA test questions through `generate`, with up to two more attempts.
"""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch
import typer

from benchmarks.accuracy.figures import share_of
from benchmarks.accuracy.prompting import brief_prompt
from benchmarks.data import DATA, RUNS, Row, matches_reference, read_rows
from benchmarks.resuming import run_resumably
from epgs_guard import EPGSDetector, Regenerate, Verdict

THRESHOLDS = (0.2, 0.1, 0.05)


def attempts(detector: EPGSDetector, rows: Sequence[Row]) -> list[Row]:
    first_attempts: list[Verdict] = []

    class Noting(Regenerate):
        def settle(self, attempts: Sequence[Verdict]) -> Verdict:
            first_attempts.append(attempts[0])
            return super().settle(attempts)

    torch.manual_seed(0)
    chosen = detector.generate(
        [brief_prompt(row["question"]) for row in rows],
        chat=False,
        on_flagged=Noting(times=2),
        max_new_tokens=10,
        eos_token_id=[detector.tokenizer.eos_token_id, *detector.tokenizer("\n").input_ids],
    )
    return [
        {"first": _outcome(row, first), "regenerated": _outcome(row, best)}
        for row, first, best in zip(rows, first_attempts, chosen, strict=True)
    ]


def _outcome(row: Row, verdict: Verdict) -> Row:
    correct = matches_reference(verdict.answer, row["answers"], row["question"])
    return {"correct": correct, **verdict.model_dump(include={"risk", "flagged", "attempts"})}


def report(name: str, delivered: Sequence[Row], asked: int) -> None:
    right = share_of([outcome["correct"] for outcome in delivered])
    print(f"{name:<44} delivered {len(delivered) / asked:>4.0%}   right {right}")


def main(
    model: str = "HuggingFaceTB/SmolLM2-1.7B-Instruct",
    questions: int = 150,
    data: Path = DATA,
    runs: Path = RUNS,
) -> None:
    by_id = {row["id"]: row for row in read_rows(data / "triviaqa.jsonl")}
    rows = [
        by_id[row["id"]] for row in read_rows(data / "answers_triviaqa_brief.jsonl")[:questions]
    ]
    rows.sort(key=lambda row: len(row["question"]))  # Less padding.
    work = partial(attempts, EPGSDetector.from_pretrained(model))
    rows = run_resumably(rows, runs / Path(model).name / "delivery.jsonl", work, batch=25)

    first, regenerated = ([row[key] for row in rows] for key in ("first", "regenerated"))
    report("annotate", first, len(rows))
    report("fallback", _passed(first), len(rows))
    report("regenerate", regenerated, len(rows))
    report("regenerate, dropping what is still flagged", _passed(regenerated), len(rows))
    for threshold in THRESHOLDS:
        kept = [o for o in _passed(first) if (o["risk"] or 0) <= threshold]
        report(f"fallback, also dropping a risk above {threshold}", kept, len(rows))
    print(f"Mean attempts: {sum(o['attempts'] for o in regenerated) / len(rows):.2f}")


def _passed(outcomes: Sequence[Row]) -> list[Row]:
    return [outcome for outcome in outcomes if not outcome["flagged"]]


if __name__ == "__main__":
    typer.run(main)
