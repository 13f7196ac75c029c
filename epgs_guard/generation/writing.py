"""Calling Hugging Face's `generate` on a private copy of the model."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
from accelerate.utils.memory import should_reduce_batch_size

from epgs_guard.engine.transcript import Transcript
from epgs_guard.errors import EPGSError, SettingsError
from epgs_guard.generation.arguments import Arguments
from epgs_guard.generation.decoding import AnswerDecoder
from epgs_guard.inputs.items import Item
from epgs_guard.inputs.reasoning import Frame
from epgs_guard.pipeline.measuring import Measurer


@dataclass(frozen=True)
class Request:
    """A prompt that is fit to generate from."""

    asked: Item  # without an answer
    ids: list[int]
    frame: Frame

    @classmethod
    def of(cls, measurer: Measurer, asked: Item) -> "Request":
        encoder = measurer.encoder
        prompt = asked.prompt_to_answer(encoder)
        rendered = encoder.render(prompt, is_today=True)
        return cls(
            asked, encoder.prompt_ids(rendered), encoder.template.frame(prompt, rendered.text)
        )

    def answered(self, decoder: AnswerDecoder) -> Item:
        return replace(self.asked, answer=decoder.text, generated=decoder.generated)


@dataclass(frozen=True)
class Generation:
    measurer: Measurer
    arguments: Arguments
    model: Any
    transcript: Transcript | None

    def run(self, requests: Sequence[Request], **extra: Any) -> list[list[int]]:
        """The new tokens of each returned sequence."""
        tokenizer = self.measurer.encoder.tokenizer
        width = max(len(request.ids) for request in requests)
        candidates = (tokenizer.pad_token_id, *self.arguments.end_ids, 0)
        pad = next(token for token in candidates if token is not None)
        ids = [[pad] * (width - len(request.ids)) + request.ids for request in requests]
        mask = [[0] * (width - len(request.ids)) + [1] * len(request.ids) for request in requests]
        if self.arguments.effective("stop_strings"):
            extra["tokenizer"] = tokenizer
        device = self.measurer.engine.device
        try:
            output = self.model.generate(
                torch.tensor(ids, device=device),
                attention_mask=torch.tensor(mask, device=device),
                **extra | self.arguments.given,
            )
        except EPGSError:
            raise
        except (ValueError, TypeError) as error:
            raise SettingsError(f"generate refused its arguments: {error}") from error
        return list(getattr(output, "sequences", output)[:, width:].tolist())


@contextmanager
def generation(measurer: Measurer, arguments: Arguments) -> Iterator[Generation]:
    with measurer.engine.generator(record=arguments.can_be_transcribed) as (model, transcript):
        yield Generation(measurer, arguments, model, transcript)


def write_answers(
    measurer: Measurer, requests: Sequence[Request], arguments: Arguments
) -> tuple[list[Item], Transcript | None]:
    """A batch that runs out of memory is halved, and then keeps no transcript."""
    try:
        return _write_together(measurer, requests, arguments)
    except Exception as error:
        if len(requests) == 1 or not should_reduce_batch_size(error):
            raise
    # Outside the handler, whose traceback still holds the memory that ran out.
    halves = requests[: len(requests) // 2], requests[len(requests) // 2 :]
    return [item for half in halves for item in write_answers(measurer, half, arguments)[0]], None


def _write_together(
    measurer: Measurer, requests: Sequence[Request], arguments: Arguments
) -> tuple[list[Item], Transcript | None]:
    with generation(measurer, arguments) as generating:
        sequences = generating.run(requests)
    # What follows a stop string in a batch is padding.
    pad = arguments.effective("pad_token_id")
    items = []
    for number, tokens in enumerate(sequences):
        request = requests[number // arguments.sequences]
        while len(sequences) > 1 and tokens and tokens[-1] == pad:
            tokens.pop()
        decoder = AnswerDecoder(measurer.encoder, request.ids, arguments.end_ids, request.frame)
        for token in tokens:
            decoder.push(token)
        decoder.flush()
        items.append(request.answered(decoder))
    return items, generating.transcript
