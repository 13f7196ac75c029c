"""Applying noise and dropout during a forward pass.

Random numbers depend on seed and position alone, so a token is disturbed in the same way
whatever the batch, the order or the cache.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from epgs_guard.engine.anatomy import Anatomy
from epgs_guard.engine.readings import BlockDropout, Noise, Reading


class Placement(NamedTuple):
    """Says that a batch row, from column `start` on, holds these positions of a reading."""

    reading: Reading
    positions: Sequence[int]
    batch_row: int = 0
    start: int = 0

    def disturbed(self) -> tuple[list[int], list[int]]:
        """The columns to disturb, and their positions."""
        reach = self.reading.disturbed
        columns = [index for index, position in enumerate(self.positions) if position in reach]
        return [self.start + c for c in columns], [self.positions[c] for c in columns]


@contextmanager
def disturbing(
    anatomy: Anatomy, placements: Sequence[Placement], first_block: int = 0
) -> Iterator[None]:
    with ExitStack() as stack:
        for placement in placements:
            disturbance = placement.reading.disturbance
            if isinstance(disturbance, Noise):
                hook = partial(_add_noise, disturbance, placement)
                stack.enter_context(anatomy.embedding.register_forward_hook(hook))
            elif isinstance(disturbance, BlockDropout):
                for depth, block in list(enumerate(anatomy.blocks))[first_block:]:
                    hook = partial(_drop_update, disturbance, depth, placement)
                    stack.enter_context(block.register_forward_hook(hook))
        yield


def _normal_rows(key: Sequence[int], positions: Sequence[int], like: Tensor) -> Tensor:
    rows = [
        np.random.default_rng([*key, position]).standard_normal(like.shape[-1], dtype=np.float32)
        for position in positions
    ]
    return torch.from_numpy(np.stack(rows)).to(like.device)


def _add_noise(noise: Noise, place: Placement, _: nn.Module, __: Any, output: Tensor) -> Tensor:
    columns, positions = place.disturbed()
    if not columns:
        return output
    clean = output[place.batch_row, columns].float()
    scale = clean.square().mean(-1, keepdim=True).sqrt() if noise.relative else 1.0
    noisy = clean + noise.sigma * scale * _normal_rows([noise.seed], positions, output)
    return _with_rows(output, place.batch_row, columns, noisy)


def _drop_update(
    dropout: BlockDropout, depth: int, place: Placement, _: nn.Module, args: Any, output: Any
) -> Any:
    if isinstance(output, tuple):
        return (_drop_update(dropout, depth, place, _, args, output[0]), *output[1:])
    columns, positions = place.disturbed()
    before = args[0][place.batch_row, columns].to(output.device)
    update = output[place.batch_row, columns] - before
    kept = torch.special.ndtr(_normal_rows([dropout.seed, depth], positions, output)) > dropout.rate
    return _with_rows(output, place.batch_row, columns, before + update * kept / (1 - dropout.rate))


def _with_rows(states: Tensor, batch_row: int, columns: list[int], rows: Tensor) -> Tensor:
    states = states.clone()
    states[batch_row, columns] = rows.to(states.dtype)
    return states
