"""Deciding, for each attention call, which keys the queries see.

The tuned path lays tokens out in its own ways, so its copy of the model hands every attention
call to a `Router` passed to the forward pass. The arithmetic stays the model's own.
"""

import sys
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import eager_mask, sdpa_mask

from epgs_guard.engine.anatomy import Anatomy


class Sight:
    """Which keys each query sees. A mask is built once, and serves every block."""

    def __init__(self, queries: Tensor, keys: Tensor, on_path: Tensor | None = None) -> None:
        """Positions, [batch, queries] and [keys]. `on_path` hides other sequences' keys."""
        self._queries, self._keys, self._on_path = queries[:, None, :, None], keys, on_path
        self._masks: dict[Hashable, Tensor] = {}

    def mask(self, window: int | None, like: Tensor) -> Tensor:
        if (kind := (window, like.dtype, like.device)) not in self._masks:
            unseen = self._keys > self._queries
            if window:
                unseen |= self._keys <= self._queries - window
            if self._on_path is not None:
                unseen |= ~self._on_path
            mask = like.new_zeros(unseen.shape)
            self._masks[kind] = mask.masked_fill_(
                unseen.to(like.device), torch.finfo(like.dtype).min
            )
        return self._masks[kind]


@dataclass(frozen=True)
class AttentionCall:
    """One block's call. Queries, keys and values are [batch, heads, tokens, head size]."""

    module: Any
    query: Tensor
    key: Tensor
    value: Tensor
    mask: Tensor | None  # the model builds none once its attention is routed
    kernel: Callable[..., tuple[Tensor, Any]]
    options: dict[str, Any]

    @property
    def depth(self) -> int:
        return int(self.module.layer_idx)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, sight: Sight) -> Tensor:
        mask = sight.mask(self.options.get("sliding_window"), query)
        if self.kernel is sdpa_attention_forward and query.is_cpu:
            # Given a mask, transformers copies shared keys for each head, which only GPUs need.
            scale = self.options.get("scaling")
            attended = scaled_dot_product_attention(
                query, key, value, mask, scale=scale, enable_gqa=True
            )
            return attended.transpose(1, 2).contiguous()
        return self.kernel(self.module, query, key, value, mask, **self.options)[0]

    def attend_as_asked(self) -> Tensor:
        inputs = (self.query, self.key, self.value, self.mask)
        return self.kernel(self.module, *inputs, **self.options)[0]

    def attend_causally(self, sight: Sight) -> Tensor:
        """For whole sequences, which need no mask unless they outgrow a sliding window."""
        length = self.key.shape[2]
        fits = length <= (self.options.get("sliding_window") or length)
        if fits and self.kernel is sdpa_attention_forward:
            return self.attend_as_asked()
        return self.attend(self.query, self.key, self.value, sight)


Router = Callable[[AttentionCall], Tensor]


def _routed(eager: bool) -> Callable[..., tuple[Tensor, None]]:
    def attention(
        module: Any,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attention_mask: Tensor | None,
        router: Router = AttentionCall.attend_as_asked,  # Not every architecture passes it on.
        **options: Any,
    ) -> tuple[Tensor, None]:
        # Eager kernels differ between architectures: Gemma 2's soft-caps its scores.
        source = sys.modules[type(module).__module__]
        kernel = source.eager_attention_forward if eager else sdpa_attention_forward
        return router(
            AttentionCall(module, query, key, value, attention_mask, kernel, options)
        ), None

    return attention


for _kernel, _mask in {"eager": eager_mask, "sdpa": sdpa_mask}.items():
    AttentionInterface.register(f"epgs_guard_{_kernel}", _routed(_kernel == "eager"))
    AttentionInterface.register(f"epgs_guard_masked_{_kernel}", _routed(_kernel == "eager"))
    AttentionMaskInterface.register(f"epgs_guard_masked_{_kernel}", _mask)


def route_attention(anatomy: Anatomy) -> None:
    """From now on this private copy needs `router=` in every forward pass."""
    anatomy.config._attn_implementation = f"epgs_guard_{_kernel_of(anatomy)}"


def expose_attention(anatomy: Anatomy) -> bool:
    """The same, but with the model's own masks. False if the architecture cannot."""
    source = vars(sys.modules[type(anatomy.model).__module__])
    if is_able := {"ALL_ATTENTION_FUNCTIONS", "eager_attention_forward"} <= source.keys():
        anatomy.config._attn_implementation = f"epgs_guard_masked_{_kernel_of(anatomy)}"
    return is_able


def _kernel_of(anatomy: Anatomy) -> str:
    own = anatomy.config._attn_implementation
    # Flash and flex attention cap the scores, as the eager kernel does and SDPA cannot.
    is_capped = own != "sdpa" and getattr(anatomy.config, "attn_logit_softcapping", None)
    return "eager" if own == "eager" or is_capped or not anatomy.model._supports_sdpa else "sdpa"
