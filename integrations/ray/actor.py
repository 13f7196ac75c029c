"""The class that `Dataset.map_batches` builds in each actor."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

import epgs_guard
from epgs_guard import InputError, Verdict
from epgs_guard.extending import KEY, sources_in, unless_references


class CheckActor:
    """Adds a column `epgs_guard` with each row's verdict as JSON text.

    Text, because Ray would infer another type for a block without spans or errors. `options` go
    to `EPGSDetector.from_pretrained`.
    """

    def __init__(
        self,
        model: str,
        prompt_column: str = "prompt",
        answer_column: str = "answer",
        sources_column: str | None = None,
        **options: Any,
    ) -> None:
        self.detector = epgs_guard.EPGSDetector.from_pretrained(model, **options)
        self._columns = prompt_column, answer_column
        self._sources_column = sources_column

    def __call__(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        named = (*self._columns, self._sources_column)
        if missing := [column for column in named if column and column not in batch]:
            raise InputError(
                f"There is no column {missing[0]!r} among {list(batch)}. "
                "Name yours with prompt_column=, answer_column= and sources_column=."
            )
        prompts, answers = (list(map(_plain, batch[column])) for column in self._columns)
        own: dict[str, Any] = {}
        if (column := self._sources_column or "sources") in batch:
            texts = (sources_in(_plain(cell)) for cell in batch[column])
            own["sources"] = list(texts if self._sources_column else map(unless_references, texts))
        if "tools" in batch:
            own["tools"] = [_schemas(_plain(cell)) for cell in batch["tools"]]
        if "template_arguments" in batch:
            own["template_arguments"] = list(map(_plain, batch["template_arguments"]))
        return {**batch, KEY: _as_json(self.detector.check_batch(prompts, answers, **own))}


class PackedBatchActor(CheckActor):
    """For a scan, whose prompts have no one column type: a row is a whole batch, as JSON."""

    def __call__(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        checked = (self.detector.check_batch(**json.loads(text)) for text in batch["arguments"])
        return {
            KEY: np.array(["\n".join(_as_json(verdicts)) for verdicts in checked], dtype=object)
        }


def _as_json(verdicts: list[Verdict]) -> np.ndarray:
    return np.array([verdict.model_dump_json() for verdict in verdicts], dtype=object)


def _schemas(tools: Any) -> Any:
    """A column of that name may also hold something else, such as the tools that were used."""
    return tools if isinstance(tools, list) and all(isinstance(t, dict) for t in tools) else None


def _plain(cell: Any) -> Any:
    """Without numpy's types, and without the empty keys that Arrow adds to give rows one type."""
    cell = cell.tolist() if isinstance(cell, np.ndarray | np.generic) else cell
    if isinstance(cell, dict):
        return {k: _plain(v) for k, v in cell.items() if v is not None or k == "content"}
    return list(map(_plain, cell)) if isinstance(cell, list) else cell
