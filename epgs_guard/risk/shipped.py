"""The calibrations that come with the package, and which of them applies."""

from functools import cache
from pathlib import Path

from epgs_guard.engine.identity import Weights
from epgs_guard.risk.calibration import Calibration
from epgs_guard.settings import Settings

HEADS = Path(__file__).with_name("heads")
GROUNDED_HEADS = HEADS / "sources"


def stock_calibration(
    weights: Weights | None, settings: Settings, with_sources: bool = False
) -> Calibration:
    """The one that is bound most closely to this model and these settings."""
    fitting = (found for found in _shipped(with_sources) if not found.mismatch(weights, settings))
    return max(fitting, key=lambda c: (c.info.source == "shipped", len(c.binding.settings)))


@cache
def _shipped(with_sources: bool) -> list[Calibration]:
    folder = GROUNDED_HEADS if with_sources else HEADS
    return [Calibration.load(path) for path in folder.glob("*.json")]
