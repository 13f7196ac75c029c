"""A copy of a model's module tree that shares its weights' storage.

Modes, hooks and `requires_grad` are set on the copy, so the caller's model is never touched.
"""

import copy
from functools import partial
from types import MethodType
from typing import Any

from torch import nn
from transformers import GenerationConfig, PreTrainedConfig

from epgs_guard.errors import ModelError

_EXTRA_OUTPUTS = ("output_attentions", "output_hidden_states", "output_router_logits")


def private_copy(model: nn.Module) -> Any:
    return _copy_module(model, copied_configs={})


def _copy_module(module: nn.Module, copied_configs: dict[int, Any]) -> nn.Module:
    module = module._modules.get("_orig_mod") or module  # under torch.compile
    clone = object.__new__(type(module))
    state = vars(clone)
    state.update(vars(module))
    # A blank module's state replaces the hooks; `forward` would be bound to the original.
    state.update(vars(nn.Module()), training=False)
    for bound_to_original in ("forward", "_compiled_call", "_compiled_call_impl"):
        state.pop(bound_to_original, None)
    if "support_avx512bf16_for_cpu" in state:  # bitsandbytes would repack the shared weights.
        state["support_avx512bf16_for_cpu"] = False
    state["_buffers"] = dict(module._buffers)
    state["_parameters"] = {name: _alias(weight) for name, weight in module._parameters.items()}
    state["_modules"] = {
        name: None if child is None else _copy_module(child, copied_configs)
        for name, child in module._modules.items()
    }
    for name, value in state.items():
        if isinstance(value, PreTrainedConfig | GenerationConfig):
            state[name] = copy.deepcopy(value, copied_configs)
    if isinstance(config := state.get("config"), PreTrainedConfig):
        # Extra outputs are collected by hooks, which are to be installed anew if asked for.
        state.pop("_output_capturing_hooks_installed", None)
        config.update({name: False for name in _EXTRA_OUTPUTS if getattr(config, name, False)})
    if "_hf_hook" in state:
        _keep_placement(clone)
    return clone


def _alias(weight: nn.Parameter | None) -> nn.Parameter | None:
    # Subclasses are quantised weights: they carry their own state and take no gradient.
    if weight is None or type(weight) is not nn.Parameter:
        return weight
    if weight.is_inference():
        raise ModelError(
            "The model was loaded inside torch.inference_mode(), so no gradient can pass "
            "through it. Load it outside; checking inside that mode is fine."
        )
    return nn.Parameter(weight.detach(), requires_grad=False)


def _keep_placement(clone: Any) -> None:
    """Give the clone its own copy of the hook by which accelerate moves tensors."""
    hook = clone._hf_hook = copy.copy(clone._hf_hook)
    hook.tied_params_map, hook.tied_pointers_to_remove = None, set()
    forward = MethodType(type(clone).forward, clone)
    clone.forward = partial(_placed_forward, clone, forward)


def _placed_forward(module: Any, forward: Any, *args: Any, **kwargs: Any) -> Any:
    args, kwargs = module._hf_hook.pre_forward(module, *args, **kwargs)
    return module._hf_hook.post_forward(module, forward(*args, **kwargs))


def keep_loaded(location: nn.Module) -> None:
    """Stop offloading a part of a private copy, since a gradient needs its weights to stay."""
    for module in location.modules():
        hook: Any = getattr(module, "_hf_hook", None)
        if getattr(hook, "offload", False):
            hook.pre_forward(module)
            hook.offload = False
