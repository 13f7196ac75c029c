"""A faster product for float32 linear layers on a CPU, when there are few rows.

With a cached prefix a check is a few dozen rows against large weights. There torch's default
BLAS call takes up to twice as long as oneDNN, which torch also ships.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

FEW_ROWS = 100
FEW_ROWS_BACKWARD = 32


def speed_up_linears(model: nn.Module) -> None:
    """For a private copy."""
    for layer in model.modules():
        if (
            torch.backends.mkldnn.is_available()
            and type(layer) is nn.Linear
            and "forward" not in vars(layer)
            and type(layer.weight) is nn.Parameter
            and layer.weight.is_cpu
            and layer.weight.dtype == torch.float32
        ):
            vars(layer)["forward"] = partial(_linear, layer._parameters)


def _linear(parameters: dict[str, Any], inputs: Tensor) -> Any:
    weight, bias = parameters["weight"], parameters.get("bias")
    if weight.requires_grad or inputs.shape[:-1].numel() > FEW_ROWS:
        return nn.functional.linear(inputs, weight, bias)
    return _OneDnnLinear.apply(inputs, weight, bias)  # type: ignore[no-untyped-call]


class _OneDnnLinear(torch.autograd.Function):
    """oneDNN's own backward pass would form the weight's gradient."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.weight = weight
        return nn.functional.linear(inputs.to_mkldnn(), weight, bias).to_dense()

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        (gradient,), weight = gradients, context.weight
        if gradient.shape[:-1].numel() > FEW_ROWS_BACKWARD:
            return gradient @ weight, None, None
        shape = (*gradient.shape[:-1], weight.shape[1])
        result = torch.ops.aten.mkldnn_linear_backward_input(shape, gradient.to_mkldnn(), weight)
        return result.to_dense(), None, None
