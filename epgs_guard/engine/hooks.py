"""Ways to enter and leave a model's own forward pass part-way."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from torch import Tensor, nn


class EarlyExit(Exception):
    """Ends a forward pass, and carries out what it was run for."""

    def __init__(self, *tensors: Tensor) -> None:
        self.tensors = tensors


def run_until_exit(forward: Callable[..., object], **inputs: Any) -> tuple[Tensor, ...]:
    try:
        forward(**inputs)
    except EarlyExit as stop:
        return stop.tensors
    raise RuntimeError("The forward pass never reached the layer where it was to stop.")


def input_of(layer: nn.Module, forward: Callable[[], object]) -> Tensor:
    """Run a pass only as far as this layer."""

    def stop(_: nn.Module, args: tuple[Tensor, ...]) -> None:
        raise EarlyExit(args[0])

    with layer.register_forward_pre_hook(stop):
        return run_until_exit(forward)[0]


@contextmanager
def inputs_of(block: nn.Module) -> Iterator[list[Tensor]]:
    """A list that gains the block's hidden states each time that it is called."""
    inputs: list[Tensor] = []
    with block.register_forward_pre_hook(lambda _, args: inputs.append(_first_stream(args[0]))):
        yield inputs


def _first_stream(hidden: Tensor) -> Tensor:
    """Gemma 3n stacks several residual streams in front of the batch."""
    return hidden[0] if hidden.dim() == 4 and len(hidden) > hidden.shape[1] == 1 else hidden


@contextmanager
def enter_at(blocks: nn.ModuleList, index: int, hidden: Tensor) -> Iterator[None]:
    """Skip the blocks below `index`, and give that one `hidden` as its input."""
    with ExitStack() as stack:
        for block in list(blocks)[:index]:
            stack.enter_context(_running_instead(block, _pass_through))
        stack.enter_context(
            blocks[index].register_forward_pre_hook(lambda _, args: (hidden, *args[1:]))
        )
        yield


@contextmanager
def without_queries(block: nn.Module) -> Iterator[None]:
    """For a pass that ends at this block's keys and values. Fused projections run as ever."""
    with ExitStack() as stack:
        for attention in filter(lambda module: hasattr(module, "q_proj"), block.modules()):
            parts: Any = attention
            # One head of zeros will do, unless a norm wants more.
            width = parts.q_norm.weight.numel() if hasattr(parts, "q_norm") else parts.head_dim
            stack.enter_context(_running_instead(parts.q_proj, partial(_zeros, width)))
        yield


@contextmanager
def _running_instead(module: nn.Module, forward: Callable[..., Tensor]) -> Iterator[None]:
    original, module.forward = module.forward, forward
    try:
        yield
    finally:
        module.forward = original


def _zeros(width: int, hidden: Tensor) -> Tensor:
    return hidden.new_zeros(*hidden.shape[:-1], width)


def _pass_through(hidden: Tensor, *_: Any, **__: Any) -> Tensor:
    return hidden
