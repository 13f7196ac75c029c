"""Items → verdicts, under the calibration in force."""

from collections.abc import Sequence

from epgs_guard.engine.identity import Weights
from epgs_guard.engine.transcript import Transcript
from epgs_guard.errors import CalibrationError, EPGSError
from epgs_guard.inputs.items import Item
from epgs_guard.inputs.replies import text_of
from epgs_guard.logs import log
from epgs_guard.pipeline.measuring import Measurer, Outcome
from epgs_guard.risk.calibration import Calibration
from epgs_guard.risk.shipped import stock_calibration
from epgs_guard.risk.verdicts import verdict_for
from epgs_guard.signals.grounded import AnyEvidence, GroundedEvidence
from epgs_guard.verdict import Verdict

# Tokens and evidence are far larger than verdicts, so only this many items' are held at a time.
ITEMS_AT_ONCE = 512


class Checker:
    def __init__(self, measurer: Measurer, own: Calibration | None) -> None:
        self.measurer = measurer
        self.own = own
        if own:
            self.calibration()  # One that does not fit should fail before the first check.

    def calibration(
        self, weights: Weights | None = None, with_sources: bool = False
    ) -> Calibration:
        weights, settings = weights or self.measurer.engine.weights(), self.measurer.settings
        if (own := self.own) and (mismatch := own.mismatch(weights, settings)):
            raise CalibrationError(mismatch)
        own = own and own.for_traffic(with_sources)
        return own or stock_calibration(weights, settings, with_sources)

    def check(self, item: Item) -> Verdict:
        (outcome,) = self.measurer.measure([item])
        if isinstance(outcome, EPGSError):
            raise outcome
        return self._verdict(outcome)

    def check_all(
        self, items: Sequence[Item], transcript: Transcript | None = None
    ) -> list[Verdict]:
        """An item that cannot be checked gets a verdict that says so."""
        verdicts: list[Verdict] = []
        for start in range(0, len(items), ITEMS_AT_ONCE):
            some = items[start : start + ITEMS_AT_ONCE]
            outcomes = self.measurer.measure(some, transcript)
            verdicts += map(self._verdict_or_error, some, outcomes)
        return verdicts

    def not_checked(self, answer: object, error: Exception) -> Verdict:
        log.warning("item_not_checked", error=type(error).__name__)
        flagged = self.measurer.settings.on_error == "flag"
        return Verdict.not_checked(text_of(answer), error, flagged)

    def _verdict_or_error(self, item: Item, outcome: Outcome) -> Verdict:
        if isinstance(outcome, EPGSError):
            return self.not_checked(item.answer, outcome)
        try:
            return self._verdict(outcome)
        except CalibrationError as error:
            return self.not_checked(item.answer, error)

    def _verdict(self, outcome: AnyEvidence | Verdict) -> Verdict:
        if isinstance(outcome, Verdict):
            return outcome
        with_sources = isinstance(outcome, GroundedEvidence)
        return verdict_for(outcome, self.calibration(outcome.conditions.weights, with_sources))
