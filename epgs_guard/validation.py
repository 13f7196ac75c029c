"""The base of objects that users configure."""

from difflib import get_close_matches
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from epgs_guard.errors import SettingsError


def unknown_name(what: str, name: str, known: list[str]) -> SettingsError:
    close = get_close_matches(name, known, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return SettingsError(f"Unknown {what} {name!r}.{hint} Choose from: {', '.join(known)}.")


class Validated(BaseModel):
    """Frozen, and checked when built, with `SettingsError` in place of pydantic's error."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def __init__(self, **values: Any) -> None:
        known = list(type(self).model_fields)
        for name in values:
            if name not in known:
                raise unknown_name("option", name, known)
        try:
            super().__init__(**values)
        except ValidationError as error:
            problem = error.errors()[0]
            if isinstance(cause := problem.get("ctx", {}).get("error"), SettingsError):
                raise cause from None
            raise SettingsError(
                f"Bad option {problem['loc'][0]!r} for {type(self).__name__}: {problem['msg']}."
            ) from None
