"""Without `sources=`: are a prompt's passages found, and is the verdict as good?"""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from benchmarks.data import Row, read_rows
from benchmarks.grounded.report import print_verdicts
from benchmarks.grounded.written import TEXTS
from benchmarks.resuming import run_resumably
from epgs_guard import EPGSDetector, Verdict
from epgs_guard.grounding.material import material_of
from epgs_guard.inputs.prompts import read_prompt

NAME = "on its own prompt"


def print_found(data: Path) -> None:
    # The other half set the thresholds.
    rows = read_rows(TEXTS / "whole_prompts.jsonl")[1::2]
    sets = defaultdict(list)
    for row in rows:
        sets[row["kind"]].append(row["messages"])
    for path in sorted(data.glob("answers_*.jsonl")):
        sets[path.stem] = [row["prompt"] for row in read_rows(path)]
    ragtruth = read_rows(data / "grounded/ragtruth.jsonl")
    sets["RAGTruth QA"] = sorted({row["prompt"] for row in ragtruth if row.get("prompt")})
    for name, prompts in sets.items():
        found = sum(bool(material_of(read_prompt(prompt, False), None)) for prompt in prompts)
        print(f"  {name:24}sources found in {found} of {len(prompts)}")


def print_own_prompts(model: str, rows: Sequence[Row], results: Path) -> None:
    detector = EPGSDetector.from_pretrained(model)

    def check(some: Sequence[Row]) -> list[Row]:
        verdicts = detector.check_batch(
            [row["prompt"] for row in some], [r["answer"] for r in some]
        )
        return [{NAME: verdict.model_dump(mode="json")} for verdict in verdicts]

    checked = run_resumably(rows, results, check, batch=6)
    print_verdicts(NAME, [row | {NAME: Verdict(**row[NAME])} for row in checked])
