"""Items → verdicts, under the calibration in force."""

from collections.abc import Sequence
from typing import Any

from epgs_guard.calibration import conformal
from epgs_guard.calibration.binding import Binding
from epgs_guard.calibration.calibrating import Goal, calibrate
from epgs_guard.calibration.calibration import Calibration
from epgs_guard.calibration.examples import measure_examples, read_examples
from epgs_guard.calibration.judging import judge
from epgs_guard.calibration.shipped import stock_calibration
from epgs_guard.engine.transcript import Transcript
from epgs_guard.errors import CalibrationError, EPGSError, SettingsError
from epgs_guard.evidence import Evidence
from epgs_guard.generation.arguments import Arguments
from epgs_guard.logs import log
from epgs_guard.planning import Item
from epgs_guard.scorer import Outcome, Scorer
from epgs_guard.verdict import Unscored, Verdict

# Tokens and evidence are far larger than verdicts, so only this many items' are held at a time.
ITEMS_AT_ONCE = 512


class Checker:
    def __init__(self, scorer: Scorer, own: Calibration | None) -> None:
        self.scorer = scorer
        self._own = own
        if own:
            self.calibration()  # One that does not fit should fail before the first check.

    def calibration(self, model_fingerprint: str | None = None) -> Calibration:
        binding, own = self._binding(model_fingerprint), self._own
        if own and (mismatch := own.binding.mismatch(binding)):
            raise CalibrationError(mismatch)
        return own or stock_calibration(binding)

    def check(self, item: Item) -> Verdict:
        (outcome,) = self.scorer.score([item])
        if isinstance(outcome, EPGSError):
            raise outcome
        return self._verdict(item.answer, outcome)

    def check_all(
        self, items: Sequence[Item], transcript: Transcript | None = None
    ) -> list[Verdict]:
        """An item that cannot be checked gets a verdict that says so."""
        verdicts: list[Verdict] = []
        for start in range(0, len(items), ITEMS_AT_ONCE):
            some = items[start : start + ITEMS_AT_ONCE]
            outcomes = self.scorer.score(some, transcript)
            verdicts += map(self._verdict_or_error, some, outcomes)
        return verdicts

    def not_checked(self, answer: object, error: Exception) -> Verdict:
        log.warning("item_not_checked", error=type(error).__name__)
        return Verdict.not_checked(answer, error, flagged=self.scorer.settings.on_error == "flag")

    def calibrate(
        self, examples: object, goal: Goal, chat: bool, progress: bool, given: dict[str, Any]
    ) -> Calibration:
        read = read_examples(examples)
        arguments = Arguments(given, self.scorer.engine.generation_config)
        if arguments.sequences > 1:
            raise SettingsError("calibrate takes one answer for each example, not several.")
        if given and all(example.answer is not None for example in read):
            raise SettingsError(
                f"calibrate has no option {next(iter(given))!r}. Arguments for generate apply "
                "only to examples without an answer, and there are none."
            )
        may_be_right = sum(example.correct is not False for example in read)
        conformal.require_enough(may_be_right, len(read), goal.max_false_alarms)

        template = Item(None, None, chat, perturb=goal.score == "epgs")
        measured, left_out = measure_examples(self.scorer, read, template, arguments, progress)
        binding = self._binding()
        if any(m.evidence.model_fingerprint != binding.model_fingerprint for m in measured):
            raise CalibrationError("The model changed while it was being calibrated.")
        current = None if not self._own or self._own.binding.mismatch(binding) else self._own
        self._own = made = calibrate(measured, left_out, goal, binding, current)
        return made

    def _binding(self, model_fingerprint: str | None = None) -> Binding:
        fingerprint = model_fingerprint or self.scorer.engine.fingerprint()
        return Binding.of(fingerprint, self.scorer.settings)

    def _verdict_or_error(self, item: Item, outcome: Outcome) -> Verdict:
        if isinstance(outcome, EPGSError):
            return self.not_checked(item.answer, outcome)
        try:
            return self._verdict(item.answer, outcome)
        except CalibrationError as error:
            return self.not_checked(item.answer, error)

    def _verdict(self, answer: object, outcome: Evidence | Unscored) -> Verdict:
        if isinstance(outcome, str):
            return Verdict.unscored(str(answer), outcome)
        return judge(str(answer), outcome, self.calibration(outcome.model_fingerprint))
