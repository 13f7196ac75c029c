"""What every interface hands on to be checked."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from epgs_guard.errors import InputError, InputTypeError
from epgs_guard.inputs.encoding import Encoder, Generated
from epgs_guard.inputs.prompts import Prompt
from epgs_guard.inputs.sources import read_sources, showing


@dataclass(frozen=True)
class Item:
    """What to check. Prompt and answer are as the user gave them, and may be of any type."""

    prompt: object
    answer: object
    chat: bool
    generated: Generated | None = None
    tools: object = None
    template_arguments: object = None
    sources: object = None
    # A stream judges the answer so far from this offset on, and knows if claims came before.
    since: int | None = None
    opens: bool = True
    # The risk does not depend on the perturbed copy, so fitting a head can leave it out.
    perturb: bool = True
    look_again: bool = True  # under `thorough`

    def read_prompt(self, encoder: Encoder) -> Prompt:
        return encoder.read(self.prompt, self.chat, self.tools, self.template_arguments)

    def prompt_to_answer(self, encoder: Encoder) -> Prompt:
        return showing(self.read_prompt(encoder), read_sources(self.sources) or [])


def items_of(batch: Item) -> list[Item]:
    """`batch` holds lists of prompts and answers. The other arguments may be lists too."""
    prompts, answers = _as_list("prompts", batch.prompt), _as_list("answers", batch.answer)
    arguments = batch.template_arguments
    columns = {
        "answers": answers,
        "lists of tools": _for_each(batch.tools, len(prompts)),
        "lists of sources": _for_each(batch.sources, len(prompts)),
        "template_arguments": (
            list(arguments) if isinstance(arguments, list | tuple) else [arguments] * len(prompts)
        ),
    }
    for name, column in columns.items():
        if len(column) != len(prompts):
            raise InputError(
                f"Got {len(prompts)} prompts and {len(column)} {name}. Pass as many of each."
            )
    return [
        replace(
            batch,
            prompt=prompt,
            answer=answer,
            tools=tools,
            sources=sources,
            template_arguments=given,
        )
        for prompt, answer, tools, sources, given in zip(prompts, *columns.values(), strict=True)
    ]


def _for_each(given: object, count: int) -> list[Any]:
    """It is a list anyway, so it takes a list of lists to give each prompt its own."""
    if isinstance(given, list | tuple) and any(isinstance(e, list | tuple | None) for e in given):
        return list(given)
    return [given] * count


def _as_list(name: str, values: object) -> list[Any]:
    if isinstance(values, str | bytes | Mapping | set) or not isinstance(values, Iterable):
        raise InputTypeError(
            f"{name} must be a list, not {type(values).__name__}. For one answer, use check."
        )
    return list(values)
