"""Which of the model's weights the gradient is taken over."""

from collections.abc import Callable
from difflib import get_close_matches
from typing import TYPE_CHECKING, Protocol, runtime_checkable

from epgs_guard.errors import SettingsError

if TYPE_CHECKING:
    from torch import nn

    from epgs_guard.engine.anatomy import Anatomy


@runtime_checkable
class Location(Protocol):
    def find(self, anatomy: "Anatomy") -> "nn.Module":
        """Return a module of `anatomy.model`."""


NAMED: dict[str, Callable[["Anatomy"], "nn.Module"]] = {
    "last_block": lambda anatomy: anatomy.blocks[-1],
    "middle_block": lambda anatomy: anatomy.blocks[len(anatomy.blocks) // 2],
    "final_norm": lambda anatomy: anatomy.final_norm,
    "lm_head": lambda anatomy: anatomy.head,
}


def find_module(location: str | Location, anatomy: "Anatomy") -> "nn.Module":
    modules = dict(anatomy.model.named_modules())
    if not isinstance(location, str):
        module = location.find(anatomy)
    elif location in NAMED:
        module = NAMED[location](anatomy)
    elif location and location in modules:
        module = modules[location]
    else:
        close = get_close_matches(location, [*NAMED, *modules], n=1)
        raise SettingsError(
            f"Unknown location {location!r}.{f' Did you mean {close[0]!r}?' if close else ''} "
            f"Choose from {', '.join(NAMED)}, or a name from model.named_modules()."
        )
    if not any(module is known for known in modules.values()):
        raise SettingsError("A location's find(anatomy) must return a module of anatomy.model.")
    if next(module.parameters(), None) is None:
        raise SettingsError(f"The location {location!r} has no weights. Choose one that has.")
    return module
