"""Generating whole answers, judging them, and acting on the flagged ones."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from epgs_guard.errors import InputError
from epgs_guard.generation.actions import Action, Attempts, Fallback, Raise, Regenerate, refuse
from epgs_guard.generation.arguments import Arguments
from epgs_guard.generation.writing import Request, write_answers
from epgs_guard.inputs.items import Item, items_of
from epgs_guard.inputs.messages import as_data
from epgs_guard.pipeline.checking import Checker
from epgs_guard.verdict import Verdict


def generate(
    checker: Checker, asked: Item, action: Action, given: dict[str, Any]
) -> Verdict | list[Verdict]:
    measurer = checker.measurer
    prompt: Any = asked.prompt
    arguments = Arguments(given, measurer.engine.generation_config)
    is_batch = isinstance(prompt, list | tuple) and not any(
        isinstance(as_data(p), Mapping) for p in prompt
    )
    if is_batch or arguments.sequences > 1:
        refuse(action, Raise, "it would lose the other answers. Read each verdict's `flagged`.")
    if given.get("streamer") is not None:
        refuse(action, (Fallback, Regenerate), "the streamer shows text at once. Use stream().")

    # One entry for each answer to give: its request, or why there can be none.
    slots: list[Request | Verdict] = []
    for one in items_of(replace(asked, answer=[None] * len(prompt))) if is_batch else [asked]:
        try:
            slots += [Request.of(measurer, one)] * arguments.sequences
        except InputError as error:
            if not is_batch:
                raise
            slots += [checker.not_checked("", error)] * arguments.sequences

    requests = [slot for slot in slots if isinstance(slot, Request)]
    attempts = [Attempts[None](action) for _ in requests]
    is_first = True
    while again := [number for number, own in enumerate(attempts) if own.wanted]:
        now = arguments if is_first else arguments.for_another_attempt()
        wanted = [requests[number] for number in again[:: now.sequences]]
        checked = checker.check_all(*write_answers(measurer, wanted, now))
        for number, verdict in zip(again, checked, strict=True):
            attempts[number].add(None, verdict)
        is_first = False

    made = iter(attempts)
    verdicts = [
        next(made).settle()[1] if isinstance(slot, Request) else action.settle([slot])
        for slot in slots
    ]
    return verdicts if is_batch or arguments.sequences > 1 else verdicts[0]
