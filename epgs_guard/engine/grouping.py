"""Which new runs share one attention call.

A call copies its keys together, so runs that follow one long prefix are best served at once. But
each query then also passes over the other runs' keys, so unrelated runs are best kept apart.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import torch

from epgs_guard.engine.attention import Sight
from epgs_guard.engine.prefix_cache import NewRun, Run, Stretch

# A call's own costs, counted in pairs of a query and a key.
COST_OF_KEY = 16
COST_OF_CALL = 4096
# Beyond this many queries, a call's own costs are already spread thin.
FULL = 128


class Group(NamedTuple):
    columns: slice  # of its queries, in the row of all new runs
    keys: list[Stretch]
    sight: Sight


def groups(new_runs: Sequence[NewRun]) -> list[Group]:
    members: list[list[NewRun]] = []
    for new in new_runs:
        if members and _gains_by_joining(members[-1], new):
            members[-1].append(new)
        else:
            members.append([new])
    ends = list(accumulate(map(_query_count, members)))
    return list(map(_group, members, map(slice, [0, *ends], ends)))


def _group(members: Sequence[NewRun], columns: slice) -> Group:
    lengths = _lengths(members)
    first_column = dict(zip(lengths, accumulate(lengths.values(), initial=0), strict=False))
    key_positions = torch.empty(sum(lengths.values()), dtype=torch.long)
    on_path = torch.zeros(_query_count(members), len(key_positions), dtype=torch.bool)
    row = 0
    for new in members:
        rows, position = slice(row, row := row + len(new.positions)), 0
        for run, length in new.path:
            keys = slice(first_column[run], first_column[run] + length)
            on_path[rows, keys] = True
            key_positions[keys] = torch.arange(position, position := position + length)
    queries = torch.tensor([[position for new in members for position in new.positions]])
    stretches = [Stretch(run, length) for run, length in lengths.items()]
    return Group(columns, stretches, Sight(queries, key_positions, on_path))


def _lengths(members: Sequence[NewRun]) -> dict[Run, int]:
    """How much of each run any of their paths takes."""
    lengths: dict[Run, int] = {}
    for new in members:
        for run, length in new.path:
            lengths[run] = max(length, lengths.get(run, 0))
    return lengths


def _query_count(members: Sequence[NewRun]) -> int:
    return sum(len(new.positions) for new in members)


def _gains_by_joining(members: Sequence[NewRun], new: NewRun) -> bool:
    return _query_count(members) < FULL and _cost([*members, new]) <= _cost(members) + _cost([new])


def _cost(members: Sequence[NewRun]) -> int:
    return (_query_count(members) + COST_OF_KEY) * sum(_lengths(members).values()) + COST_OF_CALL
