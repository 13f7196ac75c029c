"""Ways to enter and leave a model's own forward pass part-way."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import Tensor, nn


class EarlyExit(Exception):
    """Ends a forward pass, and carries out what it was run for."""

    def __init__(self, *tensors: Tensor) -> None:
        self.tensors = tensors


def run_until_exit(model: nn.Module, **inputs: Any) -> tuple[Tensor, ...]:
    try:
        model(**inputs)
    except EarlyExit as stop:
        return stop.tensors
    raise RuntimeError("The forward pass never reached the block where it was to stop.")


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
            stack.callback(setattr, block, "forward", block.forward)
            block.forward = _pass_through
        stack.enter_context(
            blocks[index].register_forward_pre_hook(lambda _, args: (hidden, *args[1:]))
        )
        yield


def _pass_through(hidden: Tensor, *_: Any, **__: Any) -> Tensor:
    return hidden
