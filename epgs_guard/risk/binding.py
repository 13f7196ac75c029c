"""The model and settings that a calibration holds for."""

import hashlib
import json
from typing import Self

from epgs_guard.settings import Settings
from epgs_guard.verdict import Result

# The options that change what is measured.
_SHAPING = ("masker", "location", "perturbation", "thorough")


class Binding(Result):
    model_fingerprint: str | None  # None serves any model
    settings: dict[str, str]

    @classmethod
    def of(cls, model_fingerprint: str | None, settings: Settings) -> Self:
        names = _SHAPING if model_fingerprint else ["thorough"]
        described = {name: _describe(getattr(settings, name)) for name in names}
        return cls(model_fingerprint=model_fingerprint, settings=described)

    def mismatch(self, actual: "Binding") -> str | None:
        """Why a calibration with this binding does not fit, if it does not."""
        if self.model_fingerprint not in (None, actual.model_fingerprint):
            return (
                "The calibration was made for another model, or for other adapters or "
                "quantisation of it. Load that model, or calibrate this one."
            )
        for name, value in self.settings.items():
            if actual.settings.get(name) != value:
                return (
                    f"The calibration was made with {name}={value}, but this detector has "
                    f"{name}={actual.settings.get(name)}. Use that setting, or calibrate again."
                )
        return None


def digest(value: object) -> str:
    text = json.dumps(value, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _describe(option: object) -> str:
    """An object is known by its class and its plain public attributes."""
    if isinstance(option, str | bool):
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
