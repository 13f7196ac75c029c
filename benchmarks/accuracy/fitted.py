"""The questions that the shipped heads or the labeller were fitted on, known by digest.

`python -m benchmarks.accuracy.fitted` writes the list, so that a run on any copy of a data set
can leave them out.
"""

from functools import cache
from pathlib import Path

import typer

from benchmarks.accuracy import labeller
from benchmarks.accuracy.parts import fit_parts
from benchmarks.data import DATA, normalise
from epgs_guard.digests import digest

LIST = Path(__file__).with_name("texts") / "fitted_questions.txt"


def is_fitted(question: str) -> bool:
    return _short_digest(question) in _listed()


@cache
def _listed() -> frozenset[str]:
    return frozenset(LIST.read_text().split())


def _short_digest(question: str) -> str:
    return digest(normalise(question))[:8]


def main(data: Path = DATA) -> None:
    rows = [*(row for part in fit_parts(data) for row in part.rows), *labeller.split(data)[0]]
    digests = {_short_digest(row["question"]) for row in rows if "question" in row}
    LIST.write_text("\n".join(sorted(digests)) + "\n")


if __name__ == "__main__":
    typer.run(main)
