"""Calibrating a detector: measure the examples, fit to them, and put the result in force."""

from dataclasses import replace
from typing import Any

from epgs_guard.calibration import conformal
from epgs_guard.calibration.calibrating import Goal, fit_calibration
from epgs_guard.calibration.examples import measure_examples, read_examples
from epgs_guard.errors import CalibrationError, SettingsError
from epgs_guard.generation.arguments import Arguments
from epgs_guard.inputs.items import Item
from epgs_guard.pipeline.checking import Checker
from epgs_guard.risk.calibration import Calibration


def calibrate(
    checker: Checker,
    examples: object,
    goal: Goal,
    shared: Item,
    progress: bool,
    given: dict[str, Any],
) -> Calibration:
    read, measurer = read_examples(examples), checker.measurer
    arguments = Arguments(given, measurer.engine.generation_config)
    if arguments.sequences > 1:
        raise SettingsError("calibrate takes one answer for each example, not several.")
    if given and all(example.answer is not None for example in read):
        raise SettingsError(
            f"calibrate has no option {next(iter(given))!r}. Arguments for generate apply "
            "only to examples without an answer, and there are none."
        )
    may_be_right = sum(example.correct is not False for example in read)
    conformal.require_enough(may_be_right, len(read), goal.max_false_alarms)

    shared = replace(shared, perturb=goal.score == "epgs")
    measured, left_out = measure_examples(measurer, read, shared, arguments, progress)
    weights, settings, own = measurer.engine.weights(), measurer.settings, checker.own
    if any(example.evidence.conditions.weights != weights for example in measured):
        raise CalibrationError("The model changed while it was being calibrated.")
    current = None if not own or own.mismatch(weights, settings) else own
    checker.own = made = fit_calibration(measured, left_out, goal, settings, current)
    return made
