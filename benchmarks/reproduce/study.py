"""Measures that are made once for a question, stored, and shared by all experiments."""

from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path

from benchmarks.data import Row
from benchmarks.reproduce.lab import ANSWER_TEMPERATURE, Lab
from benchmarks.reproduce.labels import labels
from benchmarks.resuming import Stored, Work
from epgs_guard.digests import digest
from epgs_guard.risk.shipped import HEADS


class Study:
    """One model on one question set."""

    def __init__(self, lab: Lab, folder: Path) -> None:
        self.lab = lab
        self._folder = folder
        self._measures: dict[str, Stored] = {}

    def stored(self, name: str, rows: Sequence[Row], work: Work) -> list[Row]:
        if name not in self._measures:
            self._measures[name] = Stored(self._folder / f"{name}.jsonl")
        return self._measures[name].complete(rows, work)

    def answered(self, rows: Sequence[Row], temperature: float = ANSWER_TEMPERATURE) -> list[Row]:
        """With the model's answer, its labels, and the paper's score for it."""
        lab, at = self.lab, f"at-{temperature}"
        rows = self.stored(f"answers-{at}", rows, partial(lab.answers, temperature=temperature))
        rows = self.stored(f"bertscore-{at}-{digest(lab.bertscore_model)}", rows, lab.bertscores)
        return self.stored(f"epgs-{at}", [row | labels(row) for row in rows], lab.epgs)

    def with_all_methods(self, rows: Sequence[Row]) -> list[Row]:
        lab = self.lab
        rows = self.stored(f"verdicts-{_heads_digest()}", self.answered(rows), lab.verdicts)
        rows = self.stored("samples", rows, lab.samples)
        rows = self.stored("p-false", rows, lab.p_false)
        return self.stored(f"entailment-{digest(lab.judge_name)}", rows, lab.semantic_entropies)


@cache
def _heads_digest() -> str:
    return digest([path.read_bytes() for path in sorted(HEADS.glob("*.json"))])
