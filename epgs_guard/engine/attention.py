"""Deciding, for each attention call, which keys the queries see.

The tuned path lays tokens out in its own ways, so its copy of the model hands every attention
call to a `Router` passed to the forward pass. The arithmetic stays the model's own.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from epgs_guard.engine.anatomy import Anatomy


@dataclass(frozen=True)
class AttentionCall:
    """One block's call. Queries, keys and values are [batch, heads, tokens, head size]."""

    module: Any
    query: Tensor
    key: Tensor
    value: Tensor
    kernel: Callable[..., tuple[Tensor, Any]]
    options: dict[str, Any]

    @property
    def depth(self) -> int:
        return int(self.module.layer_idx)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, positions: Tensor | None) -> Tensor:
        """Causal attention from queries at `positions` to keys that start at position 0.

        Without `positions`, the queries stand at the last keys.
        """
        queries, keys = query.shape[2], key.shape[2]
        window = min(self.options.get("sliding_window") or keys, keys)
        mask = None
        if positions is None:
            is_plain_causal = queries == keys == window and self.kernel is sdpa_attention_forward
            positions = None if is_plain_causal else torch.arange(keys - queries, keys)[None]
        if positions is not None:
            behind = positions.to(key.device)[:, None, :, None] - torch.arange(
                keys, device=key.device
            )
            mask = torch.zeros_like(behind, dtype=query.dtype)
            mask.masked_fill_((behind < 0) | (behind >= window), torch.finfo(query.dtype).min)
        return self.kernel(self.module, query, key, value, mask, **self.options)[0]


Router = Callable[[AttentionCall], Tensor]


def _routed(eager: bool) -> Callable[..., tuple[Tensor, None]]:
    def attention(
        module: Any,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attention_mask: None,
        router: Router,
        **options: Any,
    ) -> tuple[Tensor, None]:
        # Eager kernels differ between architectures: Gemma 2's soft-caps its scores.
        source = sys.modules[type(module).__module__]
        kernel = source.eager_attention_forward if eager else sdpa_attention_forward
        return router(AttentionCall(module, query, key, value, kernel, options)), None

    return attention


AttentionInterface.register("epgs_guard_eager", _routed(eager=True))
AttentionInterface.register("epgs_guard_sdpa", _routed(eager=False))


def route_attention(anatomy: Anatomy) -> None:
    """From now on this private copy needs `router=` in every forward pass."""
    eager = anatomy.config._attn_implementation == "eager"
    anatomy.config._attn_implementation = "epgs_guard_eager" if eager else "epgs_guard_sdpa"
