"""A tree of the token runs already computed, bounded in bytes.

Readings that begin alike share runs, within one batch and from one check to the next.
"""

from collections import OrderedDict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from epgs_guard.engine.readings import Reading
from epgs_guard.inputs.spans import shared_length

# Short runs keep attention masks small, and let a long prompt be evicted from its end.
MAX_RUN = 256


@dataclass(eq=False)
class Run:
    """Consecutive tokens, each known by its id and by what disturbs it."""

    tokens: Sequence[Hashable]
    # For each block up to the crown's first block: keys and values, [1, heads, tokens, head size].
    keys: list[Tensor] = field(default_factory=list)
    values: list[Tensor] = field(default_factory=list)
    # The crown's input. A gradient needs its first block's keys and values made anew from it.
    hidden: Tensor = field(default_factory=lambda: torch.empty(0))
    # The input of the anatomy's `state_block`, if that is not above the crown's first block.
    states: Tensor = field(default_factory=lambda: torch.empty(0))
    size_bytes: int = 0


class Stretch(NamedTuple):
    """The first `length` tokens of a run."""

    run: Run
    length: int


Path = Sequence[Stretch]


class NewRun(NamedTuple):
    """A run still to compute: the end of `path`, at these positions of a reading."""

    path: list[Stretch]
    reading: Reading
    positions: range


def keys_and_values(path: Path, block: int) -> tuple[Tensor, Tensor]:
    return (
        torch.cat([run.keys[block][:, :, :length] for run, length in path], 2),
        torch.cat([run.values[block][:, :, :length] for run, length in path], 2),
    )


class PrefixCache:
    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self.size_bytes = 0
        # Keyed by the stretch that a run follows and its first token; least recently used first.
        self._runs: OrderedDict[tuple[Stretch | None, Hashable], Run] = OrderedDict()

    def place(self, reading: Reading) -> tuple[list[Stretch], list[NewRun]]:
        """The reading's path through the tree, and the empty runs added to complete it."""
        disturbed = reading.disturbed
        tokens = [
            (token, reading.disturbance) if position in disturbed else token
            for position, token in enumerate(reading.inputs)
        ]
        path: list[Stretch] = []
        addresses, new_runs, start = [], [], 0
        while start < len(tokens):
            ahead = tokens[start : start + MAX_RUN]
            address = (path[-1] if path else None, ahead[0])
            is_new = address not in self._runs
            run = self._runs.setdefault(address, Run(ahead))
            path.append(Stretch(run, shared_length(run.tokens, ahead)))
            if is_new:
                new_runs.append(NewRun(list(path), reading, range(start, start + len(ahead))))
            addresses.append(address)
            start += path[-1].length
        # A run counts as more recent than all that follow it, so leaves are evicted first.
        for address in reversed(addresses):
            self._runs.move_to_end(address)
        return path, new_runs

    def admit(self, runs: Iterable[Run]) -> None:
        """Count newly computed runs, and evict down to the bound."""
        for run in runs:
            run.size_bytes = sum(t.nbytes for t in (run.hidden, run.states, *run.keys, *run.values))
            self.size_bytes += run.size_bytes
        while self.size_bytes > self.max_bytes:
            self.size_bytes -= self._runs.popitem(last=False)[1].size_bytes

    def clear(self) -> None:
        self._runs.clear()
        self.size_bytes = 0
