"""Measuring time and memory."""

import os
import time
from collections.abc import Callable
from itertools import accumulate
from typing import Literal, NamedTuple

from torch.autograd.profiler import profile


class Ratio(NamedTuple):
    """A case's seconds or bytes beside its baseline's, both summed over the same runs."""

    name: str
    baseline_name: str
    amount: float
    baseline: float
    runs: int
    limit: float | None = None
    unit: Literal["ms", "MB"] = "ms"

    def __str__(self) -> str:
        ratio, each = self.amount / self.baseline, (1e3 if self.unit == "ms" else 1e-6) / self.runs
        limit = f"; limit {self.limit}{', MISSED' * (ratio > self.limit)}" if self.limit else ""
        amounts = f"{self.amount * each:,.0f} against {self.baseline * each:,.0f} {self.unit}"
        return f"{self.name:52} {ratio:6.3f} × {self.baseline_name} ({amounts}{limit})"


def seconds(work: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def peak_bytes(work: Callable[[], object]) -> int:
    """The most that tensors made during the work hold at once, on any device."""
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # The profiler would announce itself.
    with profile(profile_memory=True) as profiled:
        work()
    assert profiled.kineto_results
    changes = [event for event in profiled.kineto_results.events() if event.name() == "[memory]"]
    in_order = sorted(changes, key=lambda event: event.start_ns())
    return max(accumulate(event.nbytes() for event in in_order), default=0)
