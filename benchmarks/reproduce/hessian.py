"""The loss's sharpness in the last block's weights, which the paper says that EPGS stands for."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import cross_entropy

from epgs_guard.engine.anatomy import Anatomy, unwrap
from epgs_guard.engine.private_copy import keep_loaded, private_copy
from epgs_guard.engine.quantised import make_differentiable
from epgs_guard.engine.readings import Reading

ITERATIONS = 15


class Hessian:
    def __init__(self, model: Any) -> None:
        self._anatomy = anatomy = Anatomy(private_copy(unwrap(model)))
        keep_loaded(anatomy.blocks[-1])
        block = make_differentiable(anatomy, anatomy.blocks[-1])
        self._weights = list(block.requires_grad_().parameters())

    def sharpness(self, reading: Reading) -> float:
        anatomy = self._anatomy
        ids = torch.tensor([reading.inputs], device=anatomy.device)
        with (
            sdpa_kernel(SDPBackend.MATH),  # The fused kernels have no second derivative.
            anatomy.head.register_forward_pre_hook(lambda _, args: args[0][:, reading.rows]),
        ):
            logits = anatomy.model(ids, use_cache=False).logits[0].float()
        labels = torch.tensor(reading.labels, device=logits.device)
        return top_eigenvalue(cross_entropy(logits, labels, reduction="sum"), self._weights)


def top_eigenvalue(loss: Tensor, weights: Sequence[Tensor]) -> float:
    """The size of the Hessian's largest eigenvalue, by power iteration."""
    grad: Callable[..., Sequence[Tensor]] = torch.autograd.grad
    gradients = grad(loss, weights, create_graph=True, materialize_grads=True)
    random = torch.Generator().manual_seed(0)
    vector: Sequence[Tensor] = [torch.randn(w.shape, generator=random).to(w) for w in weights]
    for _ in range(ITERATIONS):
        length = max(_length(vector), torch.finfo().tiny)
        unit = [part / length for part in vector]
        vector = grad(gradients, weights, unit, retain_graph=True, materialize_grads=True)
    return _length(vector)


def _length(vector: Sequence[Tensor]) -> float:
    return float(torch.stack([part.float().norm().cpu() for part in vector]).norm())
