"""Where an answer's tokens look in the source.

Only the answer's rows of attention are formed, a few at a time, so memory is linear in the source.
"""

import torch
from torch import Tensor

from epgs_guard.engine.attention import AttentionCall, Sight
from epgs_guard.engine.readings import Contrast

ROWS_AT_ONCE = 64


class Lookback:
    def __init__(self, contrast: Contrast, blocks: int, device: torch.device) -> None:
        edges, length = torch.tensor(contrast.edges), len(contrast.ids)
        self._source = slice(contrast.edges[0], contrast.edges[-1])
        self._unit_of = torch.repeat_interleave(edges.diff()).to(device)
        # Lower blocks attend to position and spelling, not to meaning.
        self._first_depth = blocks // 3
        self._scored = contrast.scored
        rows = torch.arange(length - contrast.scored, length).split(ROWS_AT_ONCE)
        self._sights = [Sight(some[None], torch.arange(length)) for some in rows]
        self._columns = [torch.zeros(contrast.scored, 0, device=device)]
        self.votes = torch.zeros(contrast.scored, len(edges) - 1, device=device)

    @property
    def shares(self) -> Tensor:
        return torch.cat(self._columns, dim=1)

    def watch(self, call: AttentionCall, query: Tensor, key: Tensor) -> None:
        """`query` ends with the scored tokens, and `key` has every position."""
        if call.depth < self._first_depth:
            return
        scale = call.options.get("scaling") or query.shape[-1] ** -0.5
        queries = (query[0, :, -self._scored :].float() * scale).split(ROWS_AT_ONCE, dim=1)
        keys, found = key[0].float().mT, []
        for some, sight in zip(queries, self._sights, strict=True):
            # Heads that share their keys go as one, so that no key is copied.
            scores = (some.reshape(len(keys), -1, some.shape[-1]) @ keys).view(*some.shape[:2], -1)
            scores += sight.mask(call.options.get("sliding_window"), scores)[0]
            weights = scores.softmax(-1)[..., self._source]
            found.append((weights.sum(-1), *weights.max(-1)))
        total, peak, place = (
            torch.cat(rows, dim=1).T.to(self.votes.device) for rows in zip(*found, strict=True)
        )
        self._columns += [total, peak]
        # A head that is sure of one token counts for more than one that spreads itself.
        self.votes.scatter_add_(1, self._unit_of[place], peak.square())
