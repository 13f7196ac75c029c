"""Generating whole answers, judging them, and acting on the flagged ones."""

from collections.abc import Mapping, Sequence
from typing import Any

from epgs_guard.checking import check_items, verdict_for
from epgs_guard.errors import InputError
from epgs_guard.generation.actions import Action, Fallback, Raise, Regenerate, refuse
from epgs_guard.generation.arguments import Arguments
from epgs_guard.generation.decoding import AnswerDecoder
from epgs_guard.generation.running import Request, generation
from epgs_guard.planning import Item
from epgs_guard.scorer import Scorer
from epgs_guard.verdict import Verdict


def generate(
    scorer: Scorer, prompt: Any, chat: bool, action: Action, given: dict[str, Any]
) -> Verdict | list[Verdict]:
    arguments = Arguments(given, scorer.engine.generation_config)
    is_batch = isinstance(prompt, list | tuple) and not any(isinstance(p, Mapping) for p in prompt)
    if is_batch or arguments.sequences > 1:
        refuse(action, Raise, "it would lose the other answers. Read each verdict's `flagged`.")
    if given.get("streamer") is not None:
        refuse(action, (Fallback, Regenerate), "the streamer shows text at once. Use stream().")

    # One entry for each answer to give: its request, or why there can be none.
    slots: list[Request | Verdict] = []
    for one in prompt if is_batch else [prompt]:
        try:
            slots += [Request.of(scorer, one, chat)] * arguments.sequences
        except InputError as error:
            if not is_batch:
                raise
            slots += [verdict_for("", error, scorer.settings)] * arguments.sequences

    requests = [slot for slot in slots if isinstance(slot, Request)]
    attempts = [[v] for v in _attempt(scorer, requests[:: arguments.sequences], arguments)]
    while again := [n for n, verdicts in enumerate(attempts) if action.wants_another(verdicts)]:
        retries = _attempt(scorer, [requests[n] for n in again], arguments.for_another_attempt())
        for number, verdict in zip(again, retries, strict=True):
            attempts[number].append(verdict)

    made = iter(attempts)
    verdicts = [action.settle(next(made) if isinstance(s, Request) else [s]) for s in slots]
    return verdicts if is_batch or arguments.sequences > 1 else verdicts[0]


def _attempt(scorer: Scorer, requests: Sequence[Request], arguments: Arguments) -> list[Verdict]:
    if not requests:
        return []
    with generation(scorer, arguments) as generating:
        sequences = generating.run(requests)
    # What follows a stop string in a batch is padding.
    pad = arguments.effective("pad_token_id")
    items = []
    for number, tokens in enumerate(sequences):
        request = requests[number // arguments.sequences]
        while len(sequences) > 1 and tokens and tokens[-1] == pad:
            tokens.pop()
        decoder = AnswerDecoder(scorer.encoder, request.ids, arguments.end_ids)
        for token in tokens:
            decoder.push(token)
        decoder.flush()
        items.append(Item(request.prompt, decoder.text, request.chat, decoder.generated))
    return check_items(scorer, items, generating.transcript)
