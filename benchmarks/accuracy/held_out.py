"""A model's held-out answers, with the verdicts of its stock calibrations."""

from pathlib import Path

from benchmarks.accuracy.figures import judged
from benchmarks.accuracy.labels import labelled
from benchmarks.accuracy.parts import held_out_parts
from benchmarks.accuracy.store import Part, Store
from benchmarks.data import Row
from epgs_guard.risk.shipped import stock_calibration
from epgs_guard.settings import Settings
from epgs_guard.signals.evidence import Evidence
from epgs_guard.signals.second_look import QUESTION

MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"


class HeldOut:
    def __init__(self, model: str, data: Path, runs: Path) -> None:
        self._store = Store(model, runs)
        self._parts = {part.name: part for part in held_out_parts(data)}

    def rows(self, *parts: str | Part, thorough: bool = False) -> list[Row]:
        found = (self._parts[part] if isinstance(part, str) else part for part in parts)
        rows = [row for part in found for row in labelled(self._store.rows(part))]
        if not thorough:
            rows = [
                row | {"evidence": (e := row["evidence"]) and without_second_look(e)}
                for row in rows
            ]
        weights = (row["evidence"].conditions.weights for row in rows if row["evidence"])
        return judged(rows, stock_calibration(next(weights, None), Settings(thorough=thorough)))


def without_second_look(evidence: Evidence) -> Evidence:
    return evidence.model_copy(update={"observations": evidence.observations | {QUESTION.name: {}}})
