"""A model's answers and evidence, measured once and kept under `runs/`.

The evidence is the library's own, without the perturbed copy, on which no risk depends. With it
in place, trying a head takes seconds.
"""

import random
from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.accuracy.answering import answer_greedily
from benchmarks.data import Row
from benchmarks.resuming import run_resumably
from epgs_guard.engine.loading import load
from epgs_guard.errors import EmptyAnswerError
from epgs_guard.inputs.items import Item
from epgs_guard.pipeline.measuring import Measurer, Outcome
from epgs_guard.settings import Settings
from epgs_guard.signals.evidence import Evidence
from epgs_guard.verdict import Verdict

CACHE_BYTES = 5 * 1024**3


class Part(NamedTuple):
    """Rows with an `id` and a `prompt`. The model answers those that bring no `answer`."""

    name: str
    rows: list[Row]
    chat: bool = True
    max_new_tokens: int = 0
    look_again: bool = False
    only_consistent: bool = False  # keep only the answers that the model would give again
    batch: int = 64


class Store:
    def __init__(self, model: str, runs: Path) -> None:
        self._model = model
        self._folder = runs / Path(model).name

    def rows(self, part: Part) -> list[Row]:
        """Each row with its `answer`, and its `evidence` or else the `kind` of unscored answer."""
        results = self._folder / f"{part.name}.evidence.jsonl"
        rows = run_resumably(part.rows, results, partial(self._measure, part), part.batch)
        rows = [row for row in rows if "evidence" in row]
        for row in rows:
            row["part"] = part.name
            row["evidence"] = row["evidence"] and Evidence.model_validate_json(row["evidence"])
        return rows

    @cached_property
    def _measurer(self) -> Measurer:
        return Measurer(
            *load(self._model), Settings(thorough=True, find_sources=False, cache_bytes=CACHE_BYTES)
        )

    def _measure(self, part: Part, rows: Sequence[Row]) -> list[Row]:
        answers = {number: row.get("answer") for number, row in enumerate(rows)}
        if part.max_new_tokens:
            prompts = [row["prompt"] for row in rows]
            floors = [_consistent_above(row) if part.only_consistent else -1 for row in rows]
            written = answer_greedily(
                self._measurer, prompts, part.chat, part.max_new_tokens, floors
            )
            answers = {n: a.text for n, a in enumerate(written) if a.probability > floors[n]}
        items = [
            Item(
                rows[number]["prompt"], answer, part.chat, perturb=False, look_again=part.look_again
            )
            for number, answer in answers.items()
        ]
        stored = dict(zip(answers, map(_stored, self._measurer.measure(items)), strict=True))
        return [
            {"answer": answers[n], **stored[n]} if n in stored else {} for n in range(len(rows))
        ]


def _consistent_above(row: Row) -> float:
    """The probability that an answer needs for 4 of this question's 5 samples to begin with it.

    A sample does so when its uniform draw lies under that probability, so none need be written.
    """
    draws = random.Random(row["id"])
    return sorted(draws.random() for _ in range(5))[3]


def _stored(outcome: Outcome) -> Row:
    if isinstance(outcome, Evidence):
        return {"evidence": outcome.model_dump_json()}
    if isinstance(outcome, Exception) and not isinstance(outcome, EmptyAnswerError):
        raise outcome
    return {"evidence": None, "kind": outcome.kind if isinstance(outcome, Verdict) else "error"}
