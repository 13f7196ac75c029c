"""Running experiments on question sets, with progress and the time left."""

import sys
import time
from collections.abc import Mapping, Sequence
from datetime import timedelta
from pathlib import Path

from benchmarks.data import Row
from benchmarks.reproduce.experiments import EXPERIMENTS, chunks
from benchmarks.reproduce.lab import Lab
from benchmarks.reproduce.results import Results
from benchmarks.reproduce.study import Study

# A chunk that takes less was stored by an earlier run, and says nothing about the pace.
STORED_SECONDS = 0.2


class Progress:
    def __init__(self, total: int) -> None:
        self._left = self._total = total
        self._measured, self._seconds = 0, 0.0
        self._last = time.monotonic()

    def advance(self, questions: int, what: str) -> None:
        seconds, self._last = time.monotonic() - self._last, time.monotonic()
        self._left -= questions
        if seconds > STORED_SECONDS:
            self._measured, self._seconds = self._measured + questions, self._seconds + seconds
            left = timedelta(seconds=round(self._left * self._seconds / max(self._measured, 1)))
            print(f"{1 - self._left / self._total:4.0%}, {left} left: {what}", file=sys.stderr)


def run_experiments(
    lab: Lab,
    jobs: Sequence[tuple[str, str]],
    questions: Mapping[str, Sequence[Row]],
    store: Path,
    results: Results,
) -> None:
    """A job is an experiment's name and a question set's."""
    studies = {name: Study(lab, store / name) for name in questions}
    progress = Progress(sum(len(questions[name]) for _, name in jobs))
    for experiment_name, name in jobs:
        experiment, study = EXPERIMENTS[experiment_name], studies[name]
        chosen, numbers, done = experiment.choose(study, questions[name]), [], 0
        progress.advance(len(questions[name]) - len(chosen), f"{experiment_name}, {name}")
        for chunk in chunks(chosen):
            numbers += experiment.measure(study, chunk)
            done += len(chunk)
            progress.advance(len(chunk), f"{experiment_name}, {name}, {done} of {len(chosen)}")
        results.save(experiment_name, name, numbers)
        lab.forget()
