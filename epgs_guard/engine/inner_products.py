"""Inner products between weight gradients, from activations and output gradients alone.

Tensors here have one entry along their first axis for each reading. Results are matrices of
⟨g, g′⟩ for every pair of readings.
"""

from collections.abc import Sequence
from itertools import chain, combinations_with_replacement
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

LINEAR = (nn.Linear, Conv1D)


class Call(NamedTuple):
    """One call of a layer: what went in, and the loss's gradient at what came out."""

    inputs: Tensor
    output_gradients: Tensor


def is_mixture(layer: nn.Module) -> bool:
    return hasattr(layer, "experts")


def layers_of(location: nn.Module) -> list[nn.Module]:
    """The layers that hold the location's weights. A mixture of experts counts as one."""
    if is_mixture(location):
        return [location]
    own = [] if next(location.parameters(recurse=False), None) is None else [location]
    return own + [layer for child in location.children() for layer in layers_of(child)]


def has_rule(layer: nn.Module) -> bool:
    is_simple = isinstance(layer, LINEAR) or "norm" in type(layer).__name__.lower()
    return is_mixture(layer) or (is_simple and next(layer.children(), None) is None)


def inner_products(layer: nn.Module, calls: Sequence[Call]) -> Tensor:
    return (
        _linear(layer, calls)
        if isinstance(layer, LINEAR)
        else formed_products(_formed(layer, calls))
    )


class GrowingGradient:
    """A layer's gradients over ever more rows: its calls, until the real ones are smaller."""

    def __init__(self, layer: nn.Module) -> None:
        self._layer = layer
        self._weights = sum(weight.numel() for weight in layer.parameters())
        self._calls: list[Call] = []
        self._formed: list[list[Tensor]] = []

    def add(self, calls: Sequence[Call]) -> None:
        self._calls += calls
        held = sum(part[0].numel() for call in self._calls for part in call)
        if not self._formed and held <= self._weights:
            return
        more, self._calls = _formed(self._layer, self._calls), []
        if not self._formed:
            self._formed = [[gradient.float() for gradient in own] for own in more]
            return
        for total, gradient in zip(chain(*self._formed), chain(*more), strict=True):
            total.add_(gradient)

    def inner_products(self) -> Tensor:
        if self._formed:
            return formed_products(self._formed)
        return inner_products(self._layer, self._calls)


def formed_products(gradients: Sequence[Sequence[Tensor]]) -> Tensor:
    """From each reading's real gradients."""
    products = torch.zeros(len(gradients), len(gradients), dtype=torch.float64)
    for i, j in combinations_with_replacement(range(len(gradients)), 2):
        products[i, j] = products[j, i] = sum(
            float(_precise_sum(torch.linalg.vecdot(left.float(), right.float()).flatten()))
            for left, right in zip(gradients[i], gradients[j], strict=True)
        )
    return products


def _precise_sum(terms: Tensor) -> Tensor:
    """Sum the last axis in float64, which Apple GPUs lack."""
    return (terms.cpu() if terms.is_mps else terms).double().sum(-1)


def _linear(layer: Any, calls: Sequence[Call]) -> Tensor:
    inputs = _rows([call.inputs for call in calls])
    grads = _rows([call.output_gradients for call in calls])
    readings, rows, width_in = inputs.shape
    width_out = grads.shape[-1]
    if readings * rows * (width_in + width_out) < width_in * width_out:
        # With G = BᵀA, ⟨G, G′⟩ = Σ (A A′ᵀ) ⊙ (B B′ᵀ).
        a, b = inputs.flatten(0, 1), grads.flatten(0, 1)
        terms = ((a @ a.T) * (b @ b.T)).view(readings, rows, readings, rows)
        products = _precise_sum(terms.transpose(1, 2).flatten(2))
    else:
        # Over many rows, such as a long prompt's keys and values, forming G is the smaller job.
        products = torch.stack([_dense(part.mT @ inputs) for part in grads.chunk(4, -1)]).sum(0)
    if layer.bias is not None:
        products += _dense(grads.sum(1, keepdim=True))
    return products


def _rows(parts: Sequence[Tensor]) -> Tensor:
    rows = [part.flatten(1, -2) for part in parts]
    return (torch.cat(rows, dim=1) if len(rows) > 1 else rows[0]).float()


def _formed(layer: nn.Module, calls: Sequence[Call]) -> list[Sequence[Tensor]]:
    """Each reading's real gradients. A norm's are small, and experts' weights are fused."""
    weights = {name: w.detach().requires_grad_() for name, w in layer.named_parameters()}

    def gradients(reading: int) -> Sequence[Tensor]:
        own = slice(reading, reading + 1)
        return torch.autograd.grad(
            [torch.func.functional_call(layer, weights, call.inputs[own]) for call in calls],
            list(weights.values()),
            [call.output_gradients[own] for call in calls],
            materialize_grads=True,
        )

    return [gradients(reading) for reading in range(len(calls[0].inputs))]


def _dense(gradients: Tensor) -> Tensor:
    return _precise_sum(torch.einsum("aoi,boi->abo", gradients, gradients))
