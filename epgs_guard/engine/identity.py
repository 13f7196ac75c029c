"""Telling one model from another, and noticing when a model changes."""

from collections import defaultdict

import numpy as np
import torch
from pydantic import ConfigDict
from torch import Tensor, nn

from epgs_guard.digests import digest, digest_of_bytes
from epgs_guard.verdict import Result

SAMPLED_VALUES = 8
# The most by which bfloat16 and float16 can differ on one value.
ROUNDING = 2**-8 + 2**-10
UNDERFLOW = 2**-23
QUANTISATION = ("bits", "group_size", "bnb_4bit_quant_type", "bnb_4bit_use_double_quant")
ADAPTER_STATE = ("_active_adapter", "_disable_adapters", "merged_adapters")


class Weights(Result):
    """What tells a model from others, wherever and in whichever dtype it was loaded."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    layout: str  # a digest of the weights' names and shapes, the adapters and the quantisation
    sample: bytes  # each weight's first values, in float16
    # A digest of both. Calibrations of format 1 hold nothing else, so it must never change.
    fingerprint: str
    fingerprint_in_bfloat16: str
    quantised_values: str | None

    def are_alike(self, other: "Weights") -> bool:
        """No digest can be the same in every dtype, since each rounds in its own way."""
        own, others = (np.frombuffer(w.sample, np.float16).astype(float) for w in (self, other))
        return (self.layout, own.shape) == (other.layout, others.shape) and bool(
            np.allclose(own, others, rtol=ROUNDING, atol=UNDERFLOW, equal_nan=True)
        )


def weights_of(model: nn.Module) -> Weights:
    description, samples, quantised = [], [], []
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
        if hasattr(module, "in_features") and not _is_offloaded(module):
            tensors = (*module._parameters.values(), *module._buffers.values())
            quantised += [_code_counts(codes) for tensor in tensors for codes in _codes(tensor)]

    layout = "\n".join(description).encode()
    values = torch.cat([s.to(samples[0].device, torch.float32) for s in samples] or [torch.ones(0)])
    exact, rounded = (v.half().cpu().numpy().tobytes() for v in (values, values.bfloat16()))
    return Weights(
        layout=digest_of_bytes(layout),
        sample=exact,
        fingerprint=digest_of_bytes(layout + exact),
        fingerprint_in_bfloat16=digest_of_bytes(layout + rounded),
        quantised_values=digest(quantised) if quantised else None,
    )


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


def _codes(tensor: Tensor | None) -> list[Tensor]:
    """The quantised values that a linear layer's tensor holds, if any."""
    if tensor is None or tensor.is_meta or not tensor.dim():
        return []
    if inner := getattr(tensor, "__tensor_flatten__", None):  # as torchao wraps them
        return [codes for name in inner()[0] for codes in _codes(getattr(tensor, name))]
    is_dense = tensor.is_floating_point() and tensor.itemsize > 1
    return [] if is_dense and not hasattr(tensor, "quant_state") else [tensor.data]


def _code_counts(codes: Tensor) -> list[int]:
    """How often each half-byte occurs, which stays the same when a kernel repacks them."""
    counts = codes.contiguous().view(torch.uint8).flatten().bincount(minlength=256).view(16, 16)
    return (counts.sum(0) + counts.sum(1)).tolist()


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
