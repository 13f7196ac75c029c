"""A run's folder: what was run, and each experiment's numbers for each question."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks.data import Row
from benchmarks.reproduce.questions import SETS
from epgs_guard.errors import InputError
from epgs_guard.files import replacing
from epgs_guard.verdict import Result

Scores = dict[str, Any]  # a data frame for each question set


class Setup(Result):
    model: str
    fingerprint: str
    dtype: str
    device: str
    judge: str
    bertscore_model: str
    preset: str | None
    source: str  # of the questions


class Results:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        try:
            self.run = Setup.model_validate_json((folder / "run.json").read_bytes())
        except (OSError, ValueError) as error:
            raise InputError(f"{folder} holds no readable run.json of a run.") from error

    @classmethod
    def of(cls, run: Setup, folder: Path) -> "Results":
        """The same run may add to a folder. Any other would mix its figures in."""
        if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
            folder.mkdir(parents=True, exist_ok=True)
            (folder / "run.json").write_text(run.model_dump_json(indent=2) + "\n")
        elif not (folder / "run.json").exists() or cls(folder).run != run:
            raise InputError(f"{folder} holds something else. Choose another --output.")
        return cls(folder)

    def save(self, experiment: str, name: str, rows: Sequence[Row]) -> None:
        frame = pd.DataFrame(rows or {"id": []})
        frame = frame.astype(dict.fromkeys(frame.select_dtypes(bool), int))
        with replacing(self.folder / f"{experiment}.{name}.csv") as draft:
            frame.to_csv(draft, index=False, float_format="%.6g")

    def scores(self, experiment: str) -> Scores:
        paths = {name: self.folder / f"{experiment}.{name}.csv" for name in SETS}
        return {name: pd.read_csv(path) for name, path in paths.items() if path.exists()}
