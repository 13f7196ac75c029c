"""The plain path: a full forward pass and real weight gradients for each reading.

It works for any architecture and location, and is the oracle for the tuned path.
"""

import inspect
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from epgs_guard.engine.anatomy import Anatomy
from epgs_guard.engine.disturbances import Placement, disturbing
from epgs_guard.engine.hooks import input_of, inputs_of
from epgs_guard.engine.inner_products import formed_products
from epgs_guard.engine.likelihood import in_pieces, most_rows, score_targets, unscaled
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
        computed = reading.targets if self._selects_logits else reading.inputs
        if len(computed) > most_rows(self._anatomy):
            return self._read_in_pieces(reading)
        logits = self._loss_rows(reading, self._forward(reading).logits)
        (tokens,), at_logits, scale = score_targets(logits, [reading])
        if not reading.wants_gradient:
            return tokens, scale, []
        gradients = torch.autograd.grad(logits, self._weights, at_logits, materialize_grads=True)
        return tokens, scale, gradients

    def _read_in_pieces(
        self, reading: Reading
    ) -> tuple[list[TokenScore], Tensor, Sequence[Tensor]]:
        """The pass stops at the head's input, and its rows go on from there a few at a time."""
        anatomy = self._anatomy
        rows = self._loss_rows(reading, input_of(anatomy.head, lambda: self._forward(reading)))
        in_head = [weight for weight in anatomy.head.parameters() if weight.requires_grad]
        below = [weight for weight in self._weights if weight not in set(in_head)]
        tokens: list[TokenScore] = []
        at_rows, gradients = [], [torch.zeros_like(w, dtype=torch.float32) for w in in_head]
        for (piece,) in in_pieces([reading], most_rows(anatomy)):
            some = rows[len(tokens) :][: len(piece.targets)].detach().requires_grad_()
            logits = self._logits_from(some)
            scored = score_targets(logits, [piece])
            tokens += scored.tokens[0]
            if reading.wants_gradient:
                at_some, *own = torch.autograd.grad(
                    logits, [some, *in_head], scored.true_gradient()
                )
                at_rows.append(at_some)
                gradients = [total.add_(own.pop(0)) for total in gradients]
            del logits, scored
        if reading.wants_gradient and below:
            gradients += torch.autograd.grad(
                rows, below, torch.cat(at_rows), materialize_grads=True
            )
        return tokens, torch.ones(1, dtype=torch.float64), gradients

    def _logits_from(self, rows: Tensor) -> Any:
        """Inside a pass over one token, since only the model knows how it caps or scales them."""
        one_token = torch.zeros(1, 1, dtype=torch.long, device=self._anatomy.device)
        with self._anatomy.head.register_forward_pre_hook(lambda _, __: (rows[None],)):
            return self._anatomy.model(one_token, use_cache=False).logits.squeeze(0)

    def _forward(self, reading: Reading) -> Any:
        ids = torch.tensor([reading.inputs], device=self._anatomy.device)
        only = {"logits_to_keep": torch.tensor(reading.rows)} if self._selects_logits else {}
        with disturbing(self._anatomy, [Placement(reading, range(ids.shape[1]))]):
            return self._anatomy.model(ids, use_cache=False, **only)

    def _loss_rows(self, reading: Reading, at_head: Tensor) -> Tensor:
        return at_head[0] if self._selects_logits else at_head[0, reading.rows]
