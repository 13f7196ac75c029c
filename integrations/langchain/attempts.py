"""Calling a model until the action is content, for sync and async callers alike."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Generic, TypeVar

from epgs_guard import CheckError, Verdict
from epgs_guard.generation.actions import Action

from .calls import ModelCall, judge

if TYPE_CHECKING:
    from epgs_guard import EPGSDetector

T = TypeVar("T")


class Attempts(Generic[T]):
    """Each attempt gives an output, and the model call behind it."""

    def __init__(self, detector: "EPGSDetector", action: Action) -> None:
        self._detector, self._action = detector, action
        self._outputs: list[T] = []
        self._verdicts: list[Verdict] = []

    def run(self, attempt: Callable[[], tuple[T, ModelCall | None]]) -> tuple[T, Verdict]:
        while self._wants_one():
            self._add(*attempt())
        return self._settled()

    async def arun(
        self, attempt: Callable[[], Awaitable[tuple[T, ModelCall | None]]]
    ) -> tuple[T, Verdict]:
        while self._wants_one():
            await asyncio.to_thread(self._add, *await attempt())
        return self._settled()

    def _wants_one(self) -> bool:
        return not self._verdicts or self._action.wants_another(self._verdicts)

    def _add(self, output: T, call: ModelCall | None) -> None:
        self._outputs.append(output)
        self._verdicts.append(verdict_on(self._detector, call))

    def _settled(self) -> tuple[T, Verdict]:
        verdict = self._action.settle(self._verdicts)
        return self._outputs[self._action.choose(self._verdicts)], verdict


def verdict_on(detector: "EPGSDetector", call: ModelCall | None) -> Verdict:
    if call is None:
        cause = "No model call was seen. Pass the run's config on to the model that answers."
        return detector.not_checked("", CheckError(cause))
    return judge(detector, call)
