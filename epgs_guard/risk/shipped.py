"""The calibrations that come with the package, and which of them applies."""

from functools import cache
from pathlib import Path

from epgs_guard.engine.identity import Weights
from epgs_guard.risk.calibration import Calibration
from epgs_guard.settings import Settings

HEADS = Path(__file__).with_name("heads")


def stock_calibration(weights: Weights | None, settings: Settings) -> Calibration:
    """The model's own if it has one for these settings, and otherwise the generic one."""
    fitting = (found for found in _shipped() if not found.mismatch(weights, settings))
    return max(fitting, key=lambda found: found.info.source == "shipped")


@cache
def _shipped() -> list[Calibration]:
    return [Calibration.load(path) for path in HEADS.glob("*.json")]
