"""Greedy one-line answers, written through the engine so that checking them reuses its cache."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from epgs_guard.engine.readings import Reading
from epgs_guard.pipeline.measuring import Measurer


class Answer(NamedTuple):
    text: str
    probability: float  # that a sample at temperature 1 begins with these very tokens


def answer_greedily(
    measurer: Measurer,
    prompts: Sequence[object],
    chat: bool,
    max_new_tokens: int,
    floors: Sequence[float] | None = None,
) -> list[Answer]:
    """An answer is given up as soon as its probability falls to its floor."""
    encoder = measurer.encoder
    leads = [encoder.prompt_ids(encoder.render(encoder.read(prompt, chat))) for prompt in prompts]
    written: list[list[int]] = [[] for _ in prompts]
    nll = [0.0] * len(prompts)
    running = list(range(len(prompts)))
    for _ in range(max_new_tokens):
        steps = [[[_next_token(leads[number] + written[number])]] for number in running]
        measured = measurer.engine.measure(steps).measurements
        going_on = []
        for number, (measurement,) in zip(running, measured, strict=True):
            score = measurement.tokens[0][0]
            if score.best_token not in encoder.line_end_ids:
                written[number].append(score.best_token)
                nll[number] += score.best_nll
                if not floors or math.exp(-nll[number]) > floors[number]:
                    going_on.append(number)
        running = going_on
    return [
        Answer(encoder.decode(ids), math.exp(-total))
        for ids, total in zip(written, nll, strict=True)
    ]


def _next_token(ids: list[int]) -> Reading:
    return Reading((*ids, 0), len(ids), targets=(len(ids),), wants_gradient=False)
