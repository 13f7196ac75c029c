"""The plain path: a full forward pass and real weight gradients for each reading.

It works for any architecture and location, and is the oracle for the tuned path.
"""

import inspect
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from epgs_guard.engine.anatomy import Anatomy
from epgs_guard.engine.disturbances import Placement, disturbing
from epgs_guard.engine.hooks import inputs_of
from epgs_guard.engine.inner_products import formed_products
from epgs_guard.engine.likelihood import score_targets, unscaled
from epgs_guard.engine.readings import Bundle, Job, Measurement, Reading, TokenScore


class PlainPath:
    name = "plain"

    def __init__(self, anatomy: Anatomy, location: nn.Module, gives_states: bool) -> None:
        self._anatomy = anatomy
        self._gives_states = gives_states
        self._weights = list(location.requires_grad_().parameters())
        forward = inspect.signature(type(anatomy.model).forward)
        self._selects_logits = "logits_to_keep" in forward.parameters

    def measure(self, bundles: Sequence[Bundle]) -> list[Measurement]:
        return [self._measure(job) for bundle in bundles for job in bundle]

    def _measure(self, job: Job) -> Measurement:
        with (
            inputs_of(self._anatomy.blocks[self._anatomy.state_block]) as states,
            torch.set_grad_enabled(job[0].wants_gradient),
        ):
            tokens, scales, gradients = zip(*map(self._read, job), strict=True)
        products = unscaled(formed_products(gradients), torch.cat(scales))
        wanted = states[0][0, list(job[0].states_at if self._gives_states else ())].flatten(1)
        return Measurement(list(tokens), products, wanted.detach().float().cpu().numpy())

    def _read(self, reading: Reading) -> tuple[list[TokenScore], Tensor, Sequence[Tensor]]:
        model = self._anatomy.model
        ids = torch.tensor([reading.inputs], device=self._anatomy.device)
        with disturbing(self._anatomy, [Placement(reading, range(ids.shape[1]))]):
            if self._selects_logits:
                rows = torch.tensor(reading.rows)
                logits = model(ids, use_cache=False, logits_to_keep=rows).logits[0]
            else:
                logits = model(ids, use_cache=False).logits[0, reading.rows]
        (tokens,), at_logits, scale = score_targets(logits, [reading])
        if not reading.wants_gradient:
            return tokens, scale, []
        gradients = torch.autograd.grad(logits, self._weights, at_logits, materialize_grads=True)
        return tokens, scale, gradients
