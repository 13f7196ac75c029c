"""The model and settings that a calibration holds for."""

from collections.abc import Iterable
from typing import Self

from epgs_guard.digests import digest
from epgs_guard.engine.identity import Weights
from epgs_guard.settings import Settings
from epgs_guard.signals.conditions import Conditions
from epgs_guard.verdict import Result, Score

# The options that change what is measured.
_SHAPING = ("masker", "location", "perturbation", "thorough")
_SHAPING_WITH_SOURCES = ("masker", "verifier")


class Binding(Result):
    model_fingerprint: str | None  # None serves any model
    settings: dict[str, str]
    # Those that the examples were measured under. Format 1 and stock calibrations have none.
    conditions: tuple[Conditions, ...] = ()

    @classmethod
    def of(
        cls,
        model_fingerprint: str | None,
        settings: Settings,
        conditions: Iterable[Conditions] = (),
        with_sources: bool = False,
    ) -> Self:
        names: Iterable[str] = _SHAPING if model_fingerprint else ["thorough"]
        names = _SHAPING_WITH_SOURCES if with_sources else names
        return cls(
            model_fingerprint=model_fingerprint,
            settings={name: _describe(getattr(settings, name)) for name in names},
            conditions=tuple(dict.fromkeys(conditions)),
        )

    def mismatch(self, weights: Weights | None, settings: Settings, score: Score) -> str | None:
        """Why a calibration with this binding cannot be used at all, if it cannot."""
        if self.model_fingerprint and not (weights and self._is_for(weights)):
            return (
                "The calibration was made for another model, or for other adapters or "
                "quantisation of it. Load that model, or calibrate this one."
            )
        for name, value in self.settings.items():
            # No head weighs the perturbed copy.
            is_ignored = name == "perturbation" and score == "risk"
            if not is_ignored and (actual := _describe(getattr(settings, name, None))) != value:
                return (
                    f"The calibration was made with {name}={value}, but this detector has "
                    f"{name}={actual}. Use that setting, or calibrate again."
                )
        return None

    def difference(self, actual: Conditions) -> str | None:
        """Why an answer may not be measured as the examples were, if it may not."""
        if not self.conditions:
            return (
                "The calibration file is of format 1, which does not record the chat template, "
                "chat= or how answers were measured."
            )
        made, templates = self.conditions[0], {c.chat_template for c in self.conditions}
        if made.version != actual.version:
            return "The calibration is from a release that measured answers in another way."
        if made.weights.quantised_values != actual.weights.quantised_values:
            return "The quantised weights have changed, as they do when an adapter is merged."
        if made.tokenizer != actual.tokenizer:
            return "The calibration was made with another tokenizer."
        if actual.chat_template in templates:
            return None
        if actual.chat_template is None:
            return "This prompt is raw text (chat=False), but the examples had a chat template."
        if templates == {None}:
            return "This prompt has a chat template, but the examples were raw text (chat=False)."
        return "The calibration was made with another chat template."

    def _is_for(self, weights: Weights) -> bool:
        return self.model_fingerprint in (
            weights.fingerprint,
            weights.fingerprint_in_bfloat16,
        ) or any(made.weights.are_alike(weights) for made in self.conditions)


def _describe(option: object) -> str:
    """An object is known by its class and its plain public attributes."""
    if isinstance(option, str | bool | None):
        return repr(option)
    attributes = getattr(option, "__dict__", {}).items()
    plain = {name: value for name, value in attributes if name[0] != "_" and _is_plain(value)}
    # The attributes of a user's own object may be secrets, such as the key to a service.
    is_ours = type(option).__module__.startswith("epgs_guard.")
    return f"{type(option).__name__}({plain if is_ours else digest(plain)})"


def _is_plain(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return isinstance(value, str | int | float | None)
