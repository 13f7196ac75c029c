"""What `calibrate` delivers on new answers: `python -m benchmarks.accuracy.guarantee`.

Each random split calibrates on some answers of a test set, and judges the rest.
"""

import random
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import typer
from sklearn.metrics import roc_auc_score

from benchmarks.accuracy.held_out import MODEL, HeldOut
from benchmarks.data import DATA, RUNS
from epgs_guard.calibration.calibrating import Goal, fit_calibration
from epgs_guard.calibration.examples import LabelledEvidence
from epgs_guard.settings import Settings

# A set, the false-alarm rate, and how many examples. 1% needs 99 right answers among them.
CASES = [
    ("triviaqa_brief", 0.01, 400),
    ("triviaqa_brief", 0.05, 200),
    ("triviaqa_brief", 0.1, 200),
    ("triviaqa_chat", 0.1, 200),
    ("nq_brief", 0.1, 200),
]
BINS = 10


def calibration_error(risks: np.ndarray, wrong: np.ndarray) -> float:
    bins = np.minimum((risks * BINS).astype(int), BINS - 1)
    return float(np.abs(np.bincount(bins, risks - wrong)).sum() / len(risks))


def trial(
    given: Sequence[LabelledEvidence],
    rest: Sequence[LabelledEvidence],
    rate: float,
) -> list[float]:
    made = fit_calibration(
        given, Counter(), Goal(max_false_alarms=rate, score="risk"), Settings(), None
    )
    risks = np.array([made.risk(made.score(example.evidence)) for example in rest])
    wrong, flagged = np.array([example.wrong for example in rest]), risks > made.info.threshold
    return [
        flagged[~wrong].mean(),
        flagged[wrong].mean(),
        roc_auc_score(wrong, risks),
        calibration_error(risks, wrong),
    ]


def main(model: str = MODEL, splits: int = 100, data: Path = DATA, runs: Path = RUNS) -> None:
    held_out = HeldOut(model, data, runs)
    for name, rate, count in CASES:
        rows = [row for row in held_out.rows(name) if row["evidence"]]
        examples = [
            LabelledEvidence(row["evidence"], not row["correct"], row["id"]) for row in rows
        ]
        shuffles = (random.Random(seed).sample(examples, len(examples)) for seed in range(splits))
        results = np.array([trial(s[:count], s[count:], rate) for s in shuffles])
        print(f"{name}, {rate:.0%} asked for, {count} examples; mean ± 2 standard errors:")
        names = ("false alarms", "caught", "AUROC", "calibration error")
        for label, values in zip(names, results.T, strict=True):
            print(f"  {label:<18} {values.mean():.4f} ± {2 * values.std() / splits**0.5:.4f}")


if __name__ == "__main__":
    typer.run(main)
