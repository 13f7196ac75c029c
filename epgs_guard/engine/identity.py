"""Telling one model from another, and noticing when a model changes."""

import hashlib
from collections import defaultdict

import torch
from torch import Tensor, nn

SAMPLED_VALUES = 8
QUANTISATION = ("bits", "group_size", "bnb_4bit_quant_type", "bnb_4bit_use_double_quant")
ADAPTER_STATE = ("_active_adapter", "_disable_adapters", "merged_adapters")


def fingerprint(model: nn.Module) -> str:
    """A digest of the weights' names, shapes and first values, the adapters and quantisation.

    It is the same wherever a checkpoint was loaded from, and in any floating-point dtype
    that holds the checkpoint's values. Saved calibrations hold it, so it must never change.
    """
    description, samples = [], []
    if quantisation := getattr(getattr(model, "config", None), "quantization_config", None):
        settings = quantisation if isinstance(quantisation, dict) else vars(quantisation)
        description += [f"{key}={settings.get(key)}" for key in QUANTISATION]
    for name, module in model.named_modules():
        description += _adapter_state(module)
        for key, weight in module._parameters.items():
            if weight is not None:
                path = f"{name}.{key}".replace("._orig_mod", "")  # torch.compile's wrapper
                description.append(f"{path}{_shape(weight)}")
                if _is_readable(weight) and weight.dim() and not _is_offloaded(module):
                    samples.append(weight.data[(0,) * (weight.dim() - 1)][:SAMPLED_VALUES])
    digest = hashlib.sha256("\n".join(description).encode())
    if samples:
        values = torch.cat([sample.to(samples[0].device, torch.float16) for sample in samples])
        digest.update(values.cpu().numpy().tobytes())
    return digest.hexdigest()[:16]


def current_state(model: nn.Module) -> list[object]:
    """Changes when a module, adapter or weight is switched, moved, cast or written to."""
    state: list[object] = []
    edges: defaultdict[tuple[torch.device, torch.dtype], list[Tensor]] = defaultdict(list)
    for module in model.modules():
        state += (id(module), *_adapter_state(module))
        if _is_offloaded(module):
            continue
        for tensor in (*module._parameters.values(), *module._buffers.values()):
            if tensor is not None and not tensor.is_inference():
                state += (id(tensor), tensor.data_ptr(), tensor._version)
                if _is_readable(tensor) and tensor.numel():
                    edges[tensor.device, tensor.dtype] += _edges(tensor.data)
    joined = (torch.cat(some).view(torch.uint8).cpu().numpy() for some in edges.values())
    return [*state, *(values.tobytes() for values in joined)]


def _edges(weight: Tensor) -> list[Tensor]:
    """A write through `.data` leaves no trace but its values. Any row or column meets these."""
    if weight.dim() < 2:
        return [weight.reshape(-1)]
    return [weight.select(-1, 0).reshape(-1), weight.select(-2, 0).reshape(-1)]


def _adapter_state(module: nn.Module) -> list[str]:
    state = vars(module)
    if ADAPTER_STATE[0] not in state:
        return []
    return [repr([state.get(key) for key in (*ADAPTER_STATE, "scaling")])]


def _shape(weight: Tensor) -> tuple[int, ...]:
    """As it was loaded, since bitsandbytes reshapes the weights that it repacks."""
    return tuple(getattr(getattr(weight, "quant_state", None), "original_qshape", weight.shape))


def _is_offloaded(module: nn.Module) -> bool:
    """Such a module has its weights only while some thread runs it."""
    return bool(getattr(vars(module).get("_hf_hook"), "offload", False))


def _is_readable(weight: Tensor) -> bool:
    """Quantised weights may not allow indexing."""
    return type(weight) is nn.Parameter and not weight.is_meta
