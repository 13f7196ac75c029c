"""What a signal is, and all that there are."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pkgutil import iter_modules

import numpy as np

from epgs_guard.signals.grounded import AnySentence, GroundedSentence
from epgs_guard.signals.needs import Need
from epgs_guard.signals.sentences import SentenceEvidence

Features = dict[str, float | np.ndarray]


@dataclass(frozen=True)
class Signal:
    """Saved calibrations hold weights by the features' names, so a name keeps its meaning."""

    name: str
    needs: tuple[Need, ...]
    features: Callable[[SentenceEvidence], Mapping[str, float | np.ndarray]]
    numbers: tuple[str, ...] = ()  # the names of the features that it can give
    vectors: tuple[str, ...] = ()
    # Likelihoods and words mean the same for any model and setting; gradients and states do not.
    is_scale_free: bool = False
    is_thorough: bool = False  # measured only under `thorough`
    is_optional: bool = False  # some sentences cannot have it, so no head may require it


@cache
def all_signals() -> tuple[Signal, ...]:
    names = sorted(module.name for module in iter_modules(import_module(__package__).__path__))
    modules = (import_module(f"{__package__}.{name}") for name in names)
    return tuple(module.SIGNAL for module in modules if hasattr(module, "SIGNAL"))


def signals_giving(names: Collection[str]) -> list[Signal]:
    return [s for s in all_signals() if any(name in names for name in (*s.numbers, *s.vectors))]


def features_of(sentence: AnySentence, names: Collection[str]) -> Features:
    """At least those of the named features that this sentence has."""
    if isinstance(sentence, GroundedSentence):
        return dict(sentence.features)
    measured = (signal.features(sentence) for signal in signals_giving(names))
    return {name: value for features in measured for name, value in features.items()}
