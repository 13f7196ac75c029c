"""Quantised linear layers have no weight gradient, so a private copy gets dense ones instead."""

from collections.abc import Collection

import torch
from torch import nn

from epgs_guard.engine.anatomy import Anatomy
from epgs_guard.errors import ModelError

COLUMNS_AT_ONCE = 1024


def make_differentiable(anatomy: Anatomy, location: nn.Module) -> nn.Module:
    """The location, after replacing the layers that a gradient cannot be taken over or through."""
    within = set(location.modules())
    above = _from_block_of(anatomy, location)
    for name, layer in list(anatomy.model.named_modules()):
        if _is_quantised(layer) and (layer in within or (layer in above and _is_repacked(layer))):
            anatomy.model.set_submodule(name, dense := _dense(layer, anatomy))
            location = dense if layer is location else location
    if not all(map(_is_dense, location.parameters())):
        raise ModelError(
            "The weights at this location are quantised, and are not those of linear layers. "
            "Load the model unquantised, or pass location='final_norm'."
        )
    return location


def _from_block_of(anatomy: Anatomy, location: nn.Module) -> Collection[nn.Module]:
    return set(anatomy.blocks[anatomy.block_of(location) or 0 :].modules()) | {anatomy.head}


def _is_dense(weight: object) -> bool:
    return type(weight) is nn.Parameter and weight.is_floating_point() and weight.itemsize > 1


def _is_quantised(layer: nn.Module) -> bool:
    is_linear = hasattr(layer, "in_features") and next(layer.children(), None) is None
    return is_linear and not _is_dense(getattr(layer, "weight", None))


def _is_repacked(layer: nn.Module) -> bool:
    """On some CPUs, bitsandbytes rearranges 4-bit weights for a kernel that has no backward."""
    state = getattr(getattr(layer, "weight", None), "quant_state", None)
    return bool(getattr(state, "packing_format_for_cpu", False))


@torch.no_grad()
def _dense(layer: nn.Module, anatomy: Anatomy) -> nn.Linear:
    """Applied to the identity matrix, a layer gives its weights, whatever their format."""
    bias, layer.bias = getattr(layer, "bias", None), None  # type: ignore[assignment]
    dtype = next(anatomy.embedding.parameters()).dtype
    device = next(iter([*layer.parameters(), *layer.buffers()])).device
    inputs = torch.arange(vars(layer)["in_features"], device=device)
    columns = [layer((some[:, None] == inputs).to(dtype)) for some in inputs.split(COLUMNS_AT_ONCE)]
    weight = torch.cat(columns).T.contiguous()
    dense = nn.Linear(weight.shape[1], weight.shape[0], bias=False, device="meta")
    dense.weight = nn.Parameter(weight, requires_grad=False)
    if bias is not None:
        dense.bias = nn.Parameter(bias.to(weight), requires_grad=False)
    return dense
