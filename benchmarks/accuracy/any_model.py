"""The generic calibration on an unseen model: `python -m benchmarks.accuracy.any_model`."""

from pathlib import Path

import typer

from benchmarks.accuracy import fit_heads
from benchmarks.accuracy.figures import judged, report
from benchmarks.accuracy.held_out import MODEL, HeldOut
from benchmarks.data import DATA, RUNS


def main(data: Path = DATA, runs: Path = RUNS) -> None:
    models = fit_heads.MODELS
    rows = [row | {"model": m} for m in models for row in fit_heads.fit_rows(m, data, runs)]
    for model in models:
        others = [row for row in rows if row["model"] != model]
        generic, _ = fit_heads.calibrations("any-model", others, None)
        # The test file's answers are this model's own. The others answer its first questions.
        part = "triviaqa_brief" if model == MODEL else "triviaqa_own"
        own = HeldOut(model, data, runs).rows(part)
        report(f"{model}, its own calibration", own)
        report(f"{model}, left out of the generic one", judged(own, generic))


if __name__ == "__main__":
    typer.run(main)
