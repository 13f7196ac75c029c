"""What the speed benchmarks share."""

import time
from collections.abc import Callable
from typing import NamedTuple


class Ratio(NamedTuple):
    """A case's time beside its baseline's, both summed over the same interleaved runs."""

    name: str
    seconds: float
    baseline_seconds: float
    runs: int
    limit: float | None = None


def seconds(work: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start
