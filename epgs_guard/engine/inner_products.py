"""Inner products between weight gradients, from activations and output gradients alone.

Tensors here have one entry along their first axis for each reading. Results are matrices of
⟨g, g′⟩ for every pair of readings.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

LINEAR = (nn.Linear, Conv1D)


class Call(NamedTuple):
    """One call of a layer: what went in, and the loss's gradient at what came out."""

    inputs: Tensor
    output_gradients: Tensor


def has_rule(layer: nn.Module) -> bool:
    is_norm = "norm" in type(layer).__name__.lower()
    return (isinstance(layer, LINEAR) or is_norm) and next(layer.children(), None) is None


def inner_products(layer: nn.Module, calls: Sequence[Call]) -> Tensor:
    return _linear(layer, calls) if isinstance(layer, LINEAR) else _norm(layer, calls)


def precise_sum(terms: Tensor) -> Tensor:
    """Sum the last axis in float64, which Apple GPUs lack."""
    return (terms.cpu() if terms.is_mps else terms).double().sum(-1)


def _linear(layer: Any, calls: Sequence[Call]) -> Tensor:
    inputs = torch.cat([call.inputs.flatten(1, -2) for call in calls], dim=1).float()
    grads = torch.cat([call.output_gradients.flatten(1, -2) for call in calls], dim=1).float()
    readings, rows, width_in = inputs.shape
    width_out = grads.shape[-1]
    if readings * rows * (width_in + width_out) < width_in * width_out:
        # With G = BᵀA, ⟨G, G′⟩ = Σ (A A′ᵀ) ⊙ (B B′ᵀ).
        a, b = inputs.flatten(0, 1), grads.flatten(0, 1)
        terms = ((a @ a.T) * (b @ b.T)).view(readings, rows, readings, rows)
        products = precise_sum(terms.transpose(1, 2).flatten(2))
    else:
        # Over many rows, such as a long prompt's keys and values, forming G is the smaller job.
        products = _dense(grads.mT @ inputs)
    if layer.bias is not None:
        products += _dense(grads.sum(1, keepdim=True))
    return products


def _norm(layer: nn.Module, calls: Sequence[Call]) -> Tensor:
    """A norm's gradient is one small vector, so it is formed by replaying the layer."""
    weights = {name: w.detach().requires_grad_() for name, w in layer.named_parameters()}
    gradients = []
    for reading in range(len(calls[0].inputs)):
        own = slice(reading, reading + 1)
        outputs = [torch.func.functional_call(layer, weights, call.inputs[own]) for call in calls]
        parts = torch.autograd.grad(
            outputs, list(weights.values()), [call.output_gradients[own] for call in calls]
        )
        gradients.append(torch.cat([part.flatten() for part in parts]))
    return _dense(torch.stack(gradients).float()[:, None])


def _dense(gradients: Tensor) -> Tensor:
    return precise_sum(torch.einsum("aoi,boi->abo", gradients, gradients))
