"""The plain path: a full forward pass and real weight gradients for each reading.

It works for any architecture and location, and is the oracle for the tuned path.
"""

import inspect
from collections.abc import Sequence
from itertools import combinations_with_replacement

import torch
from torch import Tensor, nn

from epgs_guard.engine.anatomy import Anatomy
from epgs_guard.engine.disturbances import Placement, disturbing
from epgs_guard.engine.hooks import inputs_of
from epgs_guard.engine.inner_products import precise_sum
from epgs_guard.engine.likelihood import score_targets
from epgs_guard.engine.readings import Bundle, Job, Measurement, Reading, TokenScore
from epgs_guard.errors import ModelError


class PlainPath:
    name = "plain"

    def __init__(self, anatomy: Anatomy, location: nn.Module, gives_states: bool) -> None:
        self._anatomy = anatomy
        self._gives_states = gives_states
        self._weights = list(location.parameters())
        if any(type(w) is not nn.Parameter or not w.is_floating_point() for w in self._weights):
            raise ModelError(
                "The weights at this location are quantised, so autograd has no gradient for "
                "them. Load the model unquantised, or pass location='final_norm'."
            )
        location.requires_grad_(True)
        forward = inspect.signature(type(anatomy.model).forward)
        self._selects_logits = "logits_to_keep" in forward.parameters

    def measure(self, bundles: Sequence[Bundle]) -> list[Measurement]:
        return [self._measure(job) for bundle in bundles for job in bundle]

    def _measure(self, job: Job) -> Measurement:
        with (
            inputs_of(self._anatomy.blocks[self._anatomy.state_block]) as states,
            torch.set_grad_enabled(job[0].wants_gradient),
        ):
            tokens, gradients = zip(*map(self._read, job), strict=True)
        products = [[0.0] * len(job) for _ in job]
        for i, j in combinations_with_replacement(range(len(job)), 2):
            products[i][j] = products[j][i] = sum(
                float(precise_sum(torch.linalg.vecdot(left.float(), right.float()).flatten()))
                for left, right in zip(gradients[i], gradients[j], strict=True)
            )
        wanted = states[0][0, list(job[0].states_at if self._gives_states else ())].flatten(1)
        return Measurement(list(tokens), products, wanted.detach().float().cpu().numpy())

    def _read(self, reading: Reading) -> tuple[list[TokenScore], Sequence[Tensor]]:
        model = self._anatomy.model
        ids = torch.tensor([reading.inputs], device=self._anatomy.device)
        with disturbing(self._anatomy, [Placement(reading, range(ids.shape[1]))]):
            if self._selects_logits:
                rows = torch.tensor(reading.rows)
                logits = model(ids, use_cache=False, logits_to_keep=rows).logits[0]
            else:
                logits = model(ids, use_cache=False).logits[0, reading.rows]
        loss, scores = score_targets(logits, reading)
        if not reading.wants_gradient:
            return scores, []
        return scores, torch.autograd.grad(loss, self._weights, materialize_grads=True)
