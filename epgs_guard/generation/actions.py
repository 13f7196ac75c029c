"""What to do with a flagged answer. Every interface goes through these.

An interface gathers attempts while `wants_another(verdicts)`, delivers the one at
`choose(verdicts)`, and reports `settle(verdicts)`. `Attempts` does that for it.
"""

from collections.abc import Sequence
from typing import Generic, Literal, TypeVar

from pydantic import Field

from epgs_guard.errors import FlaggedAnswerError, SettingsError
from epgs_guard.validation import Validated, unknown_name
from epgs_guard.verdict import Verdict

T = TypeVar("T")


class Action(Validated):
    def wants_another(self, attempts: Sequence[Verdict]) -> bool:
        return False

    def choose(self, attempts: Sequence[Verdict]) -> int:
        """The safest attempt. One that could not be checked comes last."""
        ranks = [(v.kind == "error", v.flagged, v.risk or 0.0) for v in attempts]
        return ranks.index(min(ranks))

    def settle(self, attempts: Sequence[Verdict]) -> Verdict:
        return attempts[self.choose(attempts)]


class Annotate(Action):
    """Deliver the answer with its verdict."""


class Raise(Action):
    """Raise `FlaggedAnswerError`."""

    def settle(self, attempts: Sequence[Verdict]) -> Verdict:
        verdict = super().settle(attempts)
        if verdict.flagged:
            raise FlaggedAnswerError(verdict)
        return verdict


class Fallback(Action):
    """Deliver `text` in place of the answer. The verdict keeps the answer under `withheld`."""

    text: str = "I am not sure enough to answer that."

    def settle(self, attempts: Sequence[Verdict]) -> Verdict:
        verdict = super().settle(attempts)
        if not verdict.flagged:
            return verdict
        without_text = {"answer": self.text, "spans": (), "sentences": (), "others": ()}
        return verdict.model_copy(update=without_text | {"withheld": verdict})


class Regenerate(Action):
    """Answer again, up to `times` more times or until one passes, and deliver the safest."""

    times: int = Field(default=2, ge=1, le=32)

    def wants_another(self, attempts: Sequence[Verdict]) -> bool:
        return attempts[-1].flagged and len(attempts) <= self.times

    def settle(self, attempts: Sequence[Verdict]) -> Verdict:
        verdict = super().settle(attempts)
        calibration = verdict.calibration
        if calibration and len(attempts) > 1:
            why = "Choosing the safest of several answers also chooses the detector's misses."
            calibration = calibration.without_guarantee(why)
        return verdict.model_copy(update={"attempts": len(attempts), "calibration": calibration})


class Attempts(Generic[T]):
    """The attempts at one answer. Add one while `wanted`, then `settle`.

    It makes none itself, so that it serves sync, async and batched callers alike.
    """

    def __init__(self, action: Action) -> None:
        self._action = action
        self._outputs: list[T] = []
        self._verdicts: list[Verdict] = []

    @property
    def wanted(self) -> bool:
        return not self._verdicts or self._action.wants_another(self._verdicts)

    def add(self, output: T, verdict: Verdict) -> None:
        self._outputs.append(output)
        self._verdicts.append(verdict)

    def settle(self) -> tuple[T, Verdict]:
        """The output to deliver, and the verdict to report."""
        verdict = self._action.settle(self._verdicts)
        return self._outputs[self._action.choose(self._verdicts)], verdict


OnFlagged = Action | Literal["annotate", "raise", "fallback", "regenerate"]

_NAMED: dict[str, type[Action]] = {
    "annotate": Annotate,
    "raise": Raise,
    "fallback": Fallback,
    "regenerate": Regenerate,
}


def action_for(on_flagged: object) -> Action:
    if isinstance(on_flagged, Action):
        return on_flagged
    if not isinstance(on_flagged, str) or on_flagged not in _NAMED:
        raise unknown_name("on_flagged action", str(on_flagged), list(_NAMED))
    return _NAMED[on_flagged]()


def refuse(action: Action, impossible: type[Action] | tuple[type[Action], ...], why: str) -> None:
    """For an interface to call when it is built."""
    if isinstance(action, impossible):
        raise SettingsError(f"on_flagged={type(action).__name__.lower()!r} cannot work: {why}")
