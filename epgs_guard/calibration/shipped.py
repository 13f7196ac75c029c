"""The calibrations that come with the package, and which of them applies."""

from functools import cache
from pathlib import Path

from epgs_guard.calibration.head import Calibration
from epgs_guard.settings import Settings

HEADS = Path(__file__).with_name("heads")

# A model's own head was fitted with these options at their defaults.
_SHAPING_OPTIONS = ("masker", "location", "perturbation")


def calibration_for(model_fingerprint: str, settings: Settings) -> Calibration:
    calibrations = _calibrations()
    has_defaults = all(
        getattr(settings, option) == Settings.model_fields[option].default
        for option in _SHAPING_OPTIONS
    )
    return calibrations.get(model_fingerprint if has_defaults else None, calibrations[None])


@cache
def _calibrations() -> dict[str | None, Calibration]:
    loaded = (Calibration.model_validate_json(path.read_bytes()) for path in HEADS.glob("*.json"))
    return {calibration.model_fingerprint: calibration for calibration in loaded}
