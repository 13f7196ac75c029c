"""Figures from a set's scores, as text for a Markdown table."""

from collections.abc import Iterable, Sequence
from typing import Any

from epgs_guard.calibration import intervals
from epgs_guard.risk.report import Estimate

MIN_IN_CLASS = 30
TOO_FEW = "too few"


def has_enough(frame: Any, labeller: str) -> bool:
    right = int(frame[labeller].sum()) if len(frame) else 0
    return min(right, len(frame) - right) >= MIN_IN_CLASS


def auroc(frame: Any, labeller: str, score: str, minus: str | None = None) -> Estimate | None:
    if not has_enough(frame, labeller):
        return None
    return intervals.auroc(frame[labeller] == 0, frame[score], frame[minus] if minus else None)


def counts(frame: Any, labeller: str) -> str:
    right = int(frame[labeller].sum()) if len(frame) else 0
    return f"{right} / {len(frame) - right}"


def cell(ours: Estimate | None, paper: float | None = None, form: str = ".3f") -> str:
    text = format(ours, form) if ours else TOO_FEW
    if paper is None:
        return text
    return f"{text}; paper {paper:.3f}" + (f", {ours.value - paper:+.3f}" if ours else "")


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return f"## {title}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)
