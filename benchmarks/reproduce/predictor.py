"""What a model predicts after each of many token sequences that begin alike.

The sequences form a tree. It is laid out in one row, under a mask that shows each token only its
ancestors, so a shared prompt or a shared start of two samples is computed once.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import DynamicCache

from epgs_guard.engine.anatomy import Anatomy, unwrap
from epgs_guard.engine.cpu_linear import speed_up_linears
from epgs_guard.engine.hooks import inputs_of
from epgs_guard.engine.private_copy import private_copy

Ids = tuple[int, ...]


class Prediction(NamedTuple):
    log_probabilities: Tensor
    state: Tensor  # of the last token, at the middle block's input


class Predictor:
    def __init__(self, model: Any, as_tree: bool) -> None:
        """`as_tree` is for models whose tokens meet only in attention."""
        self._anatomy = Anatomy(private_copy(unwrap(model)))
        speed_up_linears(self._anatomy.model)
        # The mask knows no sliding window.
        window = getattr(self._anatomy.config, "sliding_window", None) or math.inf
        self._longest_in_tree = window if as_tree else 0
        self._cache = DynamicCache()
        self._columns: dict[tuple[int, int], int] = {}  # by the parent's column and the token
        self._read: dict[Ids, Prediction] = {}

    @torch.no_grad()
    def read(self, sequences: Sequence[Ids]) -> list[Prediction]:
        new = [ids for ids in dict.fromkeys(sequences) if ids not in self._read]
        if new and max(map(len, new)) <= self._longest_in_tree:
            self._read.update(zip(new, self._as_tree(new), strict=True))
        else:
            self._read.update(zip(new, map(self._alone, new), strict=True))
        return [self._read[ids] for ids in sequences]

    def forget(self, keep: Ids) -> None:
        """Free everything but what the tree's first branch shares with `keep`."""
        kept = 0
        while kept < len(keep) and self._columns.get((kept - 1, keep[kept])) == kept:
            kept += 1
        self._columns = {edge: column for edge, column in self._columns.items() if column < kept}
        self._read.clear()
        if surplus := self._cache.get_seq_length() - kept:
            self._cache.crop(-surplus)

    def _as_tree(self, sequences: Sequence[Ids]) -> list[Prediction]:
        known = self._cache.get_seq_length()
        tokens: list[int] = []
        ancestries: list[list[int]] = []
        last_rows = []
        for ids in sequences:
            path: list[int] = []
            for token in ids:
                edge = (path[-1] if path else -1, token)
                # A last token needs logits, which were not kept if it was read as an inner one.
                is_new = edge not in self._columns or len(path) == len(ids) - 1
                path.append(known + len(tokens) if is_new else self._columns[edge])
                if is_new:
                    self._columns.setdefault(edge, path[-1])
                    tokens.append(token)
                    ancestries.append(path.copy())
            last_rows.append(len(tokens) - 1)

        dtype, device = self._anatomy.model.dtype, self._anatomy.device
        mask = torch.full((len(tokens), known + len(tokens)), torch.finfo(dtype).min, dtype=dtype)
        for row, ancestry in enumerate(ancestries):
            mask[row, ancestry] = 0
        logits, states = self._forward(
            input_ids=torch.tensor([tokens], device=device),
            position_ids=torch.tensor([[len(a) - 1 for a in ancestries]], device=device),
            attention_mask=mask[None, None].to(device),
            past_key_values=self._cache,
            use_cache=True,
            logits_to_keep=torch.tensor(last_rows),
        )
        return _predictions(logits[0], states[0, last_rows])

    def _alone(self, ids: Ids) -> Prediction:
        """Slow, but right for any causal model."""
        inputs = torch.tensor([ids], device=self._anatomy.device)
        logits, states = self._forward(input_ids=inputs, use_cache=False)
        return _predictions(logits[:, -1], states[:, -1].flatten(1))[0]

    def _forward(self, **inputs: Any) -> tuple[Tensor, Tensor]:
        blocks = self._anatomy.blocks
        with inputs_of(blocks[len(blocks) // 2]) as states:
            return self._anatomy.model(**inputs).logits, states[0]


def _predictions(logits: Tensor, states: Tensor) -> list[Prediction]:
    return list(map(Prediction, logits.float().log_softmax(-1).cpu(), states.float().cpu()))
