"""Fit and test the labeller on people's judgements: `python -m benchmarks.accuracy.labeller`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import typer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import cohen_kappa_score

from benchmarks.data import DATA, Row, matches_reference, normalise, read_rows, reserved_wordings
from epgs_guard.calibration.intervals import bootstrap
from epgs_guard.calibration.labelling import is_correct, overlap
from epgs_guard.risk.report import Estimate


def split(data: Path) -> tuple[list[Row], list[Row]]:
    """Rows to fit on and rows held out. All answers to a question stay together."""
    reserved = reserved_wordings(data)
    fit: list[Row] = []
    held_out: list[Row] = []
    for row in read_rows(data / "judged_answers.jsonl"):
        is_fit = sum(row["question"].encode()) % 2 and normalise(row["question"]) not in reserved
        (fit if is_fit else held_out).append(row)
    return fit, held_out


def kappa(rows: Sequence[Row], labels: Sequence[bool]) -> Estimate:
    people, ours = np.array([row["correct"] for row in rows]), np.array(labels)
    return bootstrap(lambda sample: cohen_kappa_score(people[sample], ours[sample]), len(rows))


def main(data: Path = DATA) -> None:
    fit, held_out = split(data)
    table = [overlap(row["question"], row["candidate"], row["answers"]) for row in fit]
    regression = LogisticRegression().fit(
        [list(features.values()) for features in table], [row["correct"] for row in fit]
    )
    print(f"Fitted on {len(fit)} answers. For labelling.py:")
    print(f"INTERCEPT = {regression.intercept_[0]:.2f}")
    print("WEIGHTS =", dict(zip(table[0], regression.coef_[0].round(2).tolist(), strict=True)))

    for source in (None, *sorted({row["source"] for row in held_out})):
        rows = [row for row in held_out if source in (None, row["source"])]
        ours = [is_correct(r["question"], r["candidate"], r["answers"]) for r in rows]
        alias = [matches_reference(r["candidate"], r["answers"], r["question"]) for r in rows]
        print(f"{source or 'all'} ({len(rows)}): κ {kappa(rows, ours)}; alias {kappa(rows, alias)}")


if __name__ == "__main__":
    typer.run(main)
