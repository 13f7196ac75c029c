"""bitsandbytes' 8-bit layers, made independent of their batch.

They round their inputs by which columns are large anywhere in the batch, so one item would move
another's risk by several hundredths. A private copy uses their weights without that rounding.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor, nn


def eight_bit_layers(model: nn.Module) -> list[nn.Module]:
    # PEFT's wrapper around such a layer has the same name.
    linears = (layer for layer in model.modules() if isinstance(layer, nn.Linear))
    return [layer for layer in linears if type(layer).__name__ == "Linear8bitLt"]


def keep_inputs_exact(model: nn.Module) -> None:
    for layer in eight_bit_layers(model):
        vars(layer)["forward"] = partial(_forward, layer, layer.forward)


def _forward(layer: Any, own_forward: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
    # Autograd would keep the dense weights of every layer above a low location.
    if inputs.requires_grad or layer.weight.is_floating_point():
        return own_forward(inputs)
    # The layer's first own call moves its scales.
    scales = layer.weight.SCB
    scales = (layer.state.SCB if scales is None else scales)[:, None] / 127
    inputs = inputs.to(layer.weight.device)
    weight = layer.weight.data.to(inputs.dtype).mul_(scales)
    return nn.functional.linear(
        inputs, weight, None if layer.bias is None else layer.bias.to(weight)
    )
