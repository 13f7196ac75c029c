"""The ROC, reliability and score plots of a report."""

from pathlib import Path
from typing import Any

import numpy as np
from sklearn.calibration import calibration_curve
from sklearn.metrics import roc_curve

from epgs_guard.errors import CalibrationError
from epgs_guard.extras import needing_extra
from epgs_guard.risk.report import Report

with needing_extra("plot"):
    from matplotlib.figure import Figure

ANSWERS_PER_BIN = 20


def draw(report: Report, threshold: float, path: Path) -> None:
    # Not through pyplot, which would touch the application's own figures and backend.
    figure = Figure(figsize=(13, 4), layout="constrained")
    roc, reliability, scores = figure.subplots(1, 3)
    roc.set(title="ROC", xlabel="false alarms", ylabel="wrong answers caught")
    reliability.set(title="Reliability", xlabel="risk", ylabel="share that was wrong")
    for axes in (roc, reliability):
        if report.wrong_risks:
            axes.plot([0, 1], [0, 1], ":", color="grey")
        else:
            axes.text(0.5, 0.5, "needs wrong answers", ha="center")
    if report.wrong_risks:
        _draw_curves(roc, reliability, report, threshold)

    bins = np.linspace(0, 1, 21).tolist()
    scores.hist(report.right_risks, bins, alpha=0.6, label="right")
    scores.hist(report.wrong_risks, bins, alpha=0.6, label="wrong")
    scores.axvline(threshold, color="black", label="threshold")
    scores.set(title="Held-out answers", xlabel="risk", ylabel="answers")
    scores.legend()
    try:
        figure.savefig(path)
    except (OSError, ValueError) as error:
        raise CalibrationError(f"Cannot write the plots to {path}: {error}") from error


def _draw_curves(roc: Any, reliability: Any, report: Report, threshold: float) -> None:
    risks = np.array([*report.right_risks, *report.wrong_risks])
    wrong = np.arange(len(risks)) >= len(report.right_risks)
    roc.plot(*roc_curve(wrong, risks)[:2], label=report.auroc and f"AUROC {report.auroc}")
    flagged = risks > threshold
    roc.plot(flagged[~wrong].mean(), flagged[wrong].mean(), "ko", label="threshold")
    roc.legend(loc="lower right")
    bins = min(max(len(risks) // ANSWERS_PER_BIN, 2), 10)
    observed, stated = calibration_curve(wrong, risks, n_bins=bins, strategy="quantile")
    reliability.plot(stated, observed, "o-")
