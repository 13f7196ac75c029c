"""Results that are stored as they come, so that a stopped run resumes."""

import json
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from rich.progress import track

from benchmarks.data import Row
from epgs_guard.journal import Journal

Work = Callable[[Sequence[Row]], Iterable[Row]]


class Stored:
    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._journal = Journal(path)
        self._stored = {row["id"]: row for row in map(json.loads, self._journal.lines())}

    def missing(self, rows: Sequence[Row]) -> list[Row]:
        return [row for row in rows if row["id"] not in self._stored]

    def complete(self, rows: Sequence[Row], work: Work) -> list[Row]:
        """Each row with what `work` adds to it. Only rows without a stored result reach `work`."""
        if todo := self.missing(rows):
            made = [{"id": row["id"], **new} for row, new in zip(todo, work(todo), strict=True)]
            self._journal.append(made)
            # As a later run will read them.
            self._stored |= {row["id"]: row for row in json.loads(json.dumps(made))}
        return [row | self._stored[row["id"]] for row in rows]


def run_resumably(rows: Sequence[Row], results: Path, work: Work, batch: int) -> list[Row]:
    stored = Stored(results)
    todo = stored.missing(rows)
    for start in track(range(0, len(todo), batch), results.stem, disable=not todo):
        stored.complete(todo[start : start + batch], work)
    return stored.complete(rows, work)
