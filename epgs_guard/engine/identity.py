"""Telling one model from another, and noticing when a model changes."""

import hashlib
from collections.abc import Hashable

import torch
from torch import nn

SAMPLED_VALUES = 8
QUANTISATION = ("bits", "group_size", "bnb_4bit_quant_type", "bnb_4bit_use_double_quant")
ADAPTER_STATE = ("_active_adapter", "_disable_adapters", "merged_adapters")


def fingerprint(model: nn.Module) -> str:
    """A digest of the weights' names, shapes and first values, the adapters and quantisation.

    It is the same wherever a checkpoint was loaded from, and in any floating-point dtype
    that holds the checkpoint's values.
    """
    description, samples = [], []
    if quantisation := getattr(getattr(model, "config", None), "quantization_config", None):
        settings = quantisation if isinstance(quantisation, dict) else vars(quantisation)
        description += [f"{key}={settings.get(key)}" for key in QUANTISATION]
    for name, module in model.named_modules():
        if ADAPTER_STATE[0] in vars(module):
            description.append(repr([vars(module).get(key) for key in (*ADAPTER_STATE, "scaling")]))
        for key, weight in module._parameters.items():
            if weight is not None:
                description.append(f"{name}.{key}{tuple(weight.shape)}")
                if _is_readable(weight) and weight.dim():
                    samples.append(weight.data[(0,) * (weight.dim() - 1)][:SAMPLED_VALUES])
    digest = hashlib.sha256("\n".join(description).encode())
    if samples:
        values = torch.cat([sample.to(samples[0].device, torch.float16) for sample in samples])
        digest.update(values.cpu().numpy().tobytes())
    return digest.hexdigest()[:16]


def storage_state(model: nn.Module) -> Hashable:
    """Changes when a weight is moved, cast, replaced or written to."""
    return tuple(
        (weight.data_ptr(), weight._version)
        for weight in model.parameters()
        if _is_readable(weight) and not weight.is_inference()
    )


def _is_readable(weight: nn.Parameter) -> bool:
    """Offloaded weights have no values at hand, and quantised ones may not allow indexing."""
    return type(weight) is nn.Parameter and not weight.is_meta
