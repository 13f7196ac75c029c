"""Outcomes of scoring → verdicts."""

from collections.abc import Sequence

from epgs_guard.calibration.judging import judge
from epgs_guard.calibration.shipped import calibration_for
from epgs_guard.engine.transcript import Transcript
from epgs_guard.errors import EPGSError
from epgs_guard.logs import log
from epgs_guard.planning import Item
from epgs_guard.scorer import Outcome, Scorer
from epgs_guard.settings import Settings
from epgs_guard.verdict import Verdict

# Tokens and evidence are far larger than verdicts, so only this many items' are held at a time.
ITEMS_AT_ONCE = 512


def check_items(
    scorer: Scorer, items: Sequence[Item], transcript: Transcript | None = None
) -> list[Verdict]:
    verdicts = []
    for start in range(0, len(items), ITEMS_AT_ONCE):
        some = items[start : start + ITEMS_AT_ONCE]
        verdicts += [
            verdict_for(item.answer, outcome, scorer.settings)
            for item, outcome in zip(some, scorer.score(some, transcript), strict=True)
        ]
    return verdicts


def verdict_for(answer: object, outcome: Outcome, settings: Settings) -> Verdict:
    if isinstance(outcome, EPGSError):
        log.warning("item_not_checked", error=type(outcome).__name__)
        return Verdict.not_checked(answer, outcome, flagged=settings.on_error == "flag")
    if isinstance(outcome, str):
        return Verdict(answer=str(answer), kind=outcome, flagged=False)
    return judge(str(answer), outcome, calibration_for(outcome.model_fingerprint, settings))
