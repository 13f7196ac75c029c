"""Results that are stored as they come, so that a stopped run resumes."""

import json
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from rich.progress import track

from benchmarks.data import Row

Work = Callable[[Sequence[Row]], Iterable[Row]]


class Journal:
    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._path = path
        with path.open("a+b") as file:
            file.seek(0)
            *lines, torn = file.read().split(b"\n")
            file.truncate(file.tell() - len(torn))  # A kill can leave half a line.
        self._stored = {row["id"]: row for row in map(json.loads, lines)}

    def missing(self, rows: Sequence[Row]) -> list[Row]:
        return [row for row in rows if row["id"] not in self._stored]

    def complete(self, rows: Sequence[Row], work: Work) -> list[Row]:
        """Each row with what `work` adds to it. Only rows without a stored result reach `work`."""
        if todo := self.missing(rows):
            made = [{"id": row["id"], **new} for row, new in zip(todo, work(todo), strict=True)]
            lines = [json.dumps(result) + "\n" for result in made]
            with self._path.open("a", encoding="utf-8") as file:
                file.write("".join(lines))
            self._stored |= {row["id"]: row for row in map(json.loads, lines)}
        return [row | self._stored[row["id"]] for row in rows]


def run_resumably(rows: Sequence[Row], results: Path, work: Work, batch: int) -> list[Row]:
    journal = Journal(results)
    todo = journal.missing(rows)
    for start in track(range(0, len(todo), batch), results.stem, disable=not todo):
        journal.complete(todo[start : start + batch], work)
    return journal.complete(rows, work)
