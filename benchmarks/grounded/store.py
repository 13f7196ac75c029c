"""Token-level readouts, measured once and kept, so that trying a head takes seconds."""

import pickle
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import product
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout
from transformers import AutoTokenizer

from benchmarks.data import Row
from epgs_guard.digests import digest
from epgs_guard.engine.engine import Engine
from epgs_guard.engine.loading import best_device, load
from epgs_guard.engine.readings import Contrasted
from epgs_guard.files import replacing
from epgs_guard.grounding.layout import Layout
from epgs_guard.grounding.library import Library
from epgs_guard.grounding.statements import Readout
from epgs_guard.grounding.verifier import DEFAULT_VERIFIER, Judgement, judge
from epgs_guard.inputs.encoding import Encoder
from epgs_guard.inputs.sources import Source
from epgs_guard.inputs.spans import Bounds
from epgs_guard.pipeline.cross_reading import CrossReading

Read = tuple[Row, list[Readout]]
WINDOW = 8192


class Store:
    """Two files for each source's rows. Several processes can fill one store together."""

    def __init__(self, runs: Path, model: str) -> None:
        self._model, self._folder = model, runs / Path(model).name / "grounded"
        self._folder.mkdir(parents=True, exist_ok=True)
        self.encoder = Encoder(AutoTokenizer.from_pretrained(model), WINDOW)
        self._layout = Layout(self.encoder)

    @cached_property
    def engine(self) -> Engine:
        return Engine(load(self._model)[0], "last_block", True, 2**29)

    def fill(self, groups: Sequence[list[Row]]) -> None:
        # First what no other process is at, and then wait for the rest.
        for patience, group in product((0, -1), groups):
            with suppress(Timeout), FileLock(self._path(group, "lock"), timeout=patience):
                _keep(self._path(group, "read"), partial(self._read, group))
                _keep(self._path(group, "judged"), partial(self._judge, group))

    def has(self, group: list[Row]) -> bool:
        return self._path(group, "judged").exists()

    def read(self, group: list[Row]) -> list[Read]:
        judged = iter(pickle.loads(self._path(group, "judged").read_bytes()))
        return [
            (row, [readout._replace(judgement=next(judged)) for readout in own])
            for row, own in zip(group, self._readouts(group), strict=True)
        ]

    def _path(self, group: list[Row], stage: str) -> Path:
        return self._folder / f"{digest([(row['id'], row['answer']) for row in group])}.{stage}"

    def _readings(self, group: list[Row]) -> list[CrossReading]:
        library = Library([Source(group[0]["source"], 0)])
        return [
            CrossReading(self._layout, library, row["question"], row["answer"], _judged(row))
            for row in group
        ]

    def _readouts(self, group: list[Row]) -> list[list[Readout]]:
        read = iter(pickle.loads(self._path(group, "read").read_bytes()))
        return [one.readouts(read) for one in self._readings(group)]

    def _read(self, group: list[Row]) -> list[Contrasted]:
        contrasts = [part.contrast for one in self._readings(group) for part in one.parts]
        return [
            one._replace(states=one.states.astype("f2"), attention=one.attention.astype("f2"))
            for one in self.engine.contrast(contrasts)[1]
        ]

    def _judge(self, group: list[Row]) -> list[Judgement]:
        pairs = [readout.pair for own in self._readouts(group) for readout in own]
        judged = judge(DEFAULT_VERIFIER, pairs, best_device())
        return [one._replace(states=np.asarray(one.states, "f2")) for one in judged]


def _keep(path: Path, make: Callable[[], object]) -> None:
    if not path.exists():
        with replacing(path) as draft:
            draft.write_bytes(pickle.dumps(make()))


def _judged(row: Row) -> list[Bounds]:
    """A twin's other sentences are already among those of its right answer."""
    if row["wrong"] and "subset" in row and row["spans"]:
        return [Bounds(span["start"], span["end"]) for span in row["spans"]]
    return [Bounds(0, len(row["answer"]))]
