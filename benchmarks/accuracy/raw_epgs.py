"""The paper's score alone, against likelihood: `python -m benchmarks.accuracy.raw_epgs`.

σ is 0.1 on the whole prompt, and the whole answer is scored.
"""

from collections.abc import Sequence
from pathlib import Path

import typer

from benchmarks.accuracy.figures import report
from benchmarks.accuracy.held_out import MODEL
from benchmarks.data import DATA, RUNS, Row, read_rows
from benchmarks.resuming import run_resumably
from epgs_guard import EPGSDetector
from epgs_guard.engine.loading import load


def main(
    name: str = "triviaqa_brief", model: str = MODEL, data: Path = DATA, runs: Path = RUNS
) -> None:
    detector = EPGSDetector.paper(*load(model), masker="whole")

    def scores(rows: Sequence[Row]) -> list[Row]:
        verdicts = detector.check_batch([r["prompt"] for r in rows], [r["answer"] for r in rows])
        if errors := [verdict.error for verdict in verdicts if verdict.error]:
            raise RuntimeError(errors[0])
        return [
            {"epgs": v.epgs or 0.0, "nll": v.signals.nll if v.signals else 0.0} for v in verdicts
        ]

    rows = read_rows(data / f"answers_{name}.jsonl")
    results = runs / Path(model).name / f"{name}_raw_epgs.jsonl"
    report(name, run_resumably(rows, results, scores, batch=64), score="epgs")


if __name__ == "__main__":
    typer.run(main)
