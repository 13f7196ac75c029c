"""Split conformal thresholds: a false-alarm rate that holds on any exchangeable data."""

import math
from collections.abc import Sequence
from fractions import Fraction

from scipy.stats import beta

from epgs_guard.errors import CalibrationError
from epgs_guard.risk.report import Estimate

# With fewer, the rate still holds on average, but one threshold can be far off it.
MIN_RIGHT = 25
# A model that is rarely right may not reach that even in this many examples, which must do.
AMPLE_EXAMPLES = 150


def right_answers_needed(false_alarms: float, examples: int = 0) -> int:
    floor = MIN_RIGHT if examples < AMPLE_EXAMPLES else 1
    return max(floor, math.ceil(1 / Fraction(str(false_alarms))) - 1)


def require_enough(right: int, examples: int, false_alarms: float, note: str = "") -> None:
    if right < (needed := right_answers_needed(false_alarms, examples)):
        raise CalibrationError(
            f"A false-alarm rate of {false_alarms * 100:g}% needs at least {needed} examples with "
            f"right answers, but there are {right}{note}. Add {needed - right} or more."
        )


def threshold_for(right_scores: Sequence[float], false_alarms: float) -> float:
    """A new right answer scores above this with a chance of at most `false_alarms`."""
    return sorted(right_scores)[-_places(len(right_scores), false_alarms)]


def expected_false_alarms(right: int, false_alarms: float) -> Estimate:
    """The true rate of a threshold that `right` answers set has a known beta distribution."""
    places = _places(right, false_alarms)
    low, high = beta.interval(0.95, places, right + 1 - places)
    return Estimate(value=places / (right + 1), low=low, high=high)


def _places(right: int, false_alarms: float) -> int:
    """Of the right + 1 ranks that a new answer can take, how many may be flagged."""
    return math.floor((right + 1) * Fraction(str(false_alarms)))
