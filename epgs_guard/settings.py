"""A detector's options."""

import os
from typing import Any, Literal

from pydantic import ConfigDict, Field, StrictBool, ValidationInfo, field_validator

from epgs_guard import perturbations
from epgs_guard.claims import maskers
from epgs_guard.claims.maskers import Masker, NERMasker
from epgs_guard.engine.locations import Location
from epgs_guard.errors import SettingsError
from epgs_guard.grounding.verifier import DEFAULT_VERIFIER, Verifier
from epgs_guard.perturbations import Perturbation
from epgs_guard.validation import Validated, unknown_name

# For each pluggable option: its interface, that interface's method, and its names.
_PLUGGABLE: dict[str, tuple[type, str, list[str] | None]] = {
    "masker": (Masker, "spans(prompt, answer)", list(maskers.NAMED)),
    "perturbation": (Perturbation, "variants(prompt)", list(perturbations.NAMED)),
    "location": (Location, "find(anatomy)", None),  # its names depend on the model
    "verifier": (Verifier, "entailment(pairs)", None),
}

PAPER: dict[str, Any] = {
    "chat": False,
    "masker": NERMasker(first_only=True),
    "perturbation": "noise",
    "find_sources": False,
}


class Settings(Validated):
    model_config = ConfigDict(arbitrary_types_allowed=True)

    masker: str | Masker = "claims"
    location: str | Location = "last_block"
    perturbation: str | Perturbation = "end_noise"
    verifier: str | Verifier | None = DEFAULT_VERIFIER
    find_sources: StrictBool = True
    thorough: StrictBool = False
    chat: StrictBool = True
    on_error: Literal["flag", "pass"] = "flag"
    engine: Literal["tuned", "plain"] = "tuned"
    cache_bytes: int = Field(default=1024**3, ge=0, strict=True)

    @field_validator(*_PLUGGABLE, mode="before")
    @classmethod
    def _name_or_object(cls, value: Any, info: ValidationInfo) -> Any:
        option = str(info.field_name)
        interface, method, names = _PLUGGABLE[option]
        if option == "verifier" and isinstance(value, os.PathLike | None):
            return value and os.fspath(value)
        if isinstance(value, str):
            if names is not None and value not in names:
                raise unknown_name(option, value, names)
        elif isinstance(value, type) or not isinstance(value, interface):
            raise SettingsError(
                f"{option}= takes a name, or an instance with a method {method}. Got {value!r}."
            )
        return value
