"""A user's labelled evidence → a calibration with a guaranteed false-alarm rate."""

import random
from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean

import numpy as np
from pydantic import Field
from scipy.special import logit

from epgs_guard.calibration import conformal, intervals
from epgs_guard.calibration.adapting import MIN_OF_EACH_CLASS, adapt, has_both_classes
from epgs_guard.calibration.examples import LabelledEvidence
from epgs_guard.calibration.fitting import regress
from epgs_guard.errors import CalibrationError
from epgs_guard.risk.binding import Binding
from epgs_guard.risk.calibration import Calibration
from epgs_guard.risk.report import Fitted, Report
from epgs_guard.risk.shipped import stock_calibration
from epgs_guard.settings import Settings
from epgs_guard.validation import Validated
from epgs_guard.verdict import CalibrationInfo, Score

# Even a score that tells nothing on the examples must keep its order, for the threshold's sake.
MIN_SLOPE = 0.01


class Goal(Validated):
    max_false_alarms: float = Field(gt=0, lt=1)
    score: Score
    base_rate: float | None = Field(default=None, gt=0, lt=1)
    name: str = "user"


def fit_calibration(
    examples: Sequence[LabelledEvidence],
    left_out: Counter[str],
    goal: Goal,
    settings: Settings,
    current: Calibration | None,
) -> Calibration:
    """`current` is the user's own calibration, if the detector has one."""
    # Answers with sources and answers without each get their own heads and threshold.
    kinds = ([e for e in examples if e.has_sources == kind] for kind in (False, True))
    usual, rarer = sorted(kinds, key=lambda own: -sum(not example.wrong for example in own))
    other = None
    if rarer:
        try:
            other = _fit_one_kind(rarer, Counter(), goal, settings, current)
        except CalibrationError:
            kind = "with" if rarer[0].has_sources else "without"
            left_out = left_out + Counter({f"too few answers {kind} sources": len(rarer)})
    made = _fit_one_kind(usual, left_out, goal, settings, current)
    return made.model_copy(update={"other": other})


def _fit_one_kind(
    examples: Sequence[LabelledEvidence],
    left_out: Counter[str],
    goal: Goal,
    settings: Settings,
    current: Calibration | None,
) -> Calibration:
    conditions = [example.evidence.conditions for example in examples]
    with_sources = any(example.has_sources for example in examples)
    stock = stock_calibration(conditions[0].weights if conditions else None, settings, with_sources)
    current = current and current.for_traffic(with_sources)
    fit, held_out = _split(examples, goal.max_false_alarms)
    fitted: Fitted = "threshold"
    if goal.score == "risk" and has_both_classes([example.wrong for example in fit]):
        heads, scores, fitted = adapt(stock, fit)
        seen = sorted({example.prompt_digest for example in fit}) if fitted != "scale" else []
        made = stock.model_copy(update={"heads": heads, "fitted_on": tuple(seen)})
    else:
        made = current if current and current.info.score == goal.score else stock
        spent = set(made.fitted_on)
        fit, scores, held_out = [], [], [e for e in examples if e.prompt_digest not in spent]
        left_out = left_out + Counter({"the head was fitted on it": len(examples) - len(held_out)})
    right = [example for example in held_out if not example.wrong]
    causes = ", ".join(f"{count} left out: {cause}" for cause, count in left_out.items())
    conformal.require_enough(
        len(right), len(fit) + len(held_out), goal.max_false_alarms, causes and f" ({causes})"
    )

    # A change of scale keeps every answer's rank, so it may use the held-out examples too.
    is_new_score = made.info.score != goal.score
    made = _with_info(made, score=goal.score)
    scores += [made.score(example.evidence) for example in held_out]
    wrong = [example.wrong for example in (*fit, *held_out)]
    slope = 1 / max(float(np.std(scores)), MIN_SLOPE) if goal.score == "epgs" else 1.0
    if is_new_score:
        shift = logit(made.info.base_rate) - slope * fmean(scores)
        made = made.model_copy(update={"slope": slope, "shift": float(shift)})
    if sum(wrong) >= MIN_OF_EACH_CLASS:
        made = _rescaled(made, scores, wrong, slope)
        fitted = "scale" if fitted == "threshold" else fitted
    if goal.base_rate:
        shift = made.shift + logit(goal.base_rate) - logit(made.info.base_rate)
        made = _with_info(made.model_copy(update={"shift": float(shift)}), base_rate=goal.base_rate)

    risks = [made.risk(score) for score in scores[len(fit) :]]
    right_risks = [risk for risk, e in zip(risks, held_out, strict=True) if not e.wrong]
    info = CalibrationInfo(
        source="user",
        name=goal.name,
        threshold=conformal.threshold_for(right_risks, goal.max_false_alarms),
        base_rate=made.info.base_rate,
        false_alarms=goal.max_false_alarms,
        guaranteed=True,
        score=goal.score,
    )
    report = _report(wrong, held_out, risks, info, left_out, fitted)
    binding = Binding.of(conditions[0].weights.fingerprint, settings, conditions, with_sources)
    return made.model_copy(
        update={"info": info, "binding": binding, "report": report, "other": None}
    )


def _split(
    examples: Sequence[LabelledEvidence], false_alarms: float
) -> tuple[list[LabelledEvidence], list[LabelledEvidence]]:
    """Half to fit on and half held out, or as many more as the threshold needs.

    Answers to one prompt stay together, and no score has a say.
    """
    groups = defaultdict(list)
    for example in examples:
        groups[example.prompt_digest].append(example)
    counts = Counter(example.wrong for example in examples)
    wanted = {True: counts[True] // 2, False: counts[False] // 2}
    wanted[False] = max(wanted[False], conformal.right_answers_needed(false_alarms))
    fit: list[LabelledEvidence] = []
    held_out: list[LabelledEvidence] = []
    for name in random.Random(0).sample(sorted(groups), len(groups)):
        if wanted[all(example.wrong for example in groups[name])] > 0:
            held_out += groups[name]
            for example in groups[name]:
                wanted[example.wrong] -= 1
        else:
            fit += groups[name]
    return fit, held_out


def _rescaled(
    made: Calibration, scores: Sequence[float], wrong: Sequence[bool], slope: float
) -> Calibration:
    """Platt scaling, drawn toward `slope`."""
    centre = fmean(scores)
    odds = slope * (np.array(scores) - centre)
    labels, weights = np.array(wrong), np.ones(len(wrong))
    intercept, change = regress(odds[:, None], labels, weights, odds, np.array([False]))
    slope *= max(1 + change, MIN_SLOPE)
    made = made.model_copy(
        update={"slope": float(slope), "shift": float(intercept - slope * centre)}
    )
    return _with_info(made, base_rate=fmean(wrong))


def _with_info(made: Calibration, **changes: object) -> Calibration:
    return made.model_copy(update={"info": made.info.model_copy(update=changes)})


def _report(
    all_wrong: Sequence[bool],
    held_out: Sequence[LabelledEvidence],
    risks: Sequence[float],
    info: CalibrationInfo,
    left_out: Counter[str],
    fitted: Fitted,
) -> Report:
    wrong = np.array([example.wrong for example in held_out])
    right_risks, wrong_risks = np.array(risks)[~wrong], np.array(risks)[wrong]
    nll = [example.evidence.signals.nll for example in held_out]
    caught = int((wrong_risks > info.threshold).sum())
    # With fewer, a bootstrap interval would look far narrower than it is.
    can_rank = len(wrong_risks) >= MIN_OF_EACH_CLASS // 2
    return Report(
        right=len(all_wrong) - sum(all_wrong),
        wrong=sum(all_wrong),
        left_out=left_out,
        fitted=fitted,
        false_alarms=conformal.expected_false_alarms(len(right_risks), info.false_alarms),
        catch_rate=intervals.share(caught, len(wrong_risks)) if wrong.any() else None,
        auroc=intervals.auroc(wrong, risks) if can_rank else None,
        nll_auroc=intervals.auroc(wrong, nll) if can_rank else None,
        right_risks=tuple(sorted(right_risks)),
        wrong_risks=tuple(sorted(wrong_risks)),
    )
