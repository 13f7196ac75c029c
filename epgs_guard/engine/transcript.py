"""The states that a generation computes, kept so that checking need not compute them again."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

from epgs_guard.engine.anatomy import Anatomy
from epgs_guard.engine.hooks import inputs_of
from epgs_guard.engine.prefix_cache import NewRun, PrefixCache


class Transcript:
    def __init__(self, source: object) -> None:
        self.source = source  # the path whose weights these states come from
        # Lives as long as this generation. Unbounded, so that a stream never repeats a token.
        self.cache = PrefixCache(max_bytes=sys.maxsize)
        self._block = self._state_block = 0
        self._ids: list[Tensor] = []
        self._hidden: list[Tensor] = []
        self._states: list[Tensor] = []
        self._padding: list[int] = []
        self._key_values: Any = None

    @contextmanager
    def recording(self, anatomy: Anatomy, block: int) -> Iterator[None]:
        self._block, self._state_block = block, anatomy.state_block
        with (
            anatomy.model.register_forward_pre_hook(self._note_step, with_kwargs=True),
            inputs_of(anatomy.blocks[block]) as self._hidden,
            inputs_of(anatomy.blocks[anatomy.state_block]) as self._states,
        ):
            yield

    def fill(self, new: NewRun) -> bool:
        """Fill in the run if the generation went through these very tokens, undisturbed."""
        if new.reading.disturbance or not self._is_whole():
            return False
        wanted = list(new.reading.ids[: new.positions.stop])
        for row, (ids, padding) in enumerate(zip(self._ids[0], self._padding, strict=True)):
            if ids[padding : padding + len(wanted)].tolist() == wanted:
                columns = slice(padding + new.positions.start, padding + new.positions.stop)
                run = new.path[-1].run
                run.hidden = self._hidden[0][row, columns].clone()
                if self._state_block <= self._block:  # as in the trunk
                    run.states = self._states[0][row, columns].clone()
                for layer in self._key_values.layers[: self._block + 1]:
                    run.keys.append(layer.keys[row, None, :, columns].clone())
                    run.values.append(layer.values[row, None, :, columns].clone())
                return True
        return False

    def _note_step(self, _: nn.Module, __: Any, inputs: dict[str, Any]) -> None:
        if not self._ids:
            ids, mask = inputs["input_ids"], inputs.get("attention_mask")
            self._padding = [0] * len(ids) if mask is None else (mask == 0).sum(1).tolist()
            self._key_values = inputs.get("past_key_values")
        self._ids.append(inputs["input_ids"])

    def _is_whole(self) -> bool:
        """Whether the model's cache still has one plain entry for each token that was fed."""
        if self._key_values is None:
            return False
        for steps in (self._ids, self._hidden, self._states):
            if len(steps) > 1:
                steps[:] = [torch.cat(steps, dim=1)]
        return all(
            type(layer) in (DynamicLayer, DynamicSlidingWindowLayer)
            and layer.keys.shape[2] == layer.get_seq_length() == self._ids[0].shape[1]
            for layer in self._key_values.layers[: self._block + 1]
        )
