"""What every interface hands on to be checked."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from epgs_guard.errors import InputError, InputTypeError
from epgs_guard.inputs.encoding import Encoder, Generated
from epgs_guard.inputs.prompts import Prompt


@dataclass(frozen=True)
class Item:
    """What to check. Prompt and answer are as the user gave them, and may be of any type."""

    prompt: object
    answer: object
    chat: bool
    generated: Generated | None = None
    tools: object = None
    template_arguments: object = None
    # A stream judges the answer so far from this offset on, and knows if claims came before.
    since: int | None = None
    opens: bool = True
    # The risk does not depend on the perturbed copy, so fitting a head can leave it out.
    perturb: bool = True
    look_again: bool = True  # under `thorough`

    def read_prompt(self, encoder: Encoder) -> Prompt:
        return encoder.read(self.prompt, self.chat, self.tools, self.template_arguments)


def items_of(batch: Item) -> list[Item]:
    """`batch` holds lists of prompts and answers. The other arguments may be lists too."""
    prompts, answers = _as_list("prompts", batch.prompt), _as_list("answers", batch.answer)
    # Tools are a list anyway, so it takes a list of lists to give each prompt its own.
    tools, arguments = batch.tools, batch.template_arguments
    has_own_tools = isinstance(tools, list | tuple) and any(
        isinstance(entry, list | tuple | None) for entry in tools
    )
    columns = {
        "answers": answers,
        "lists of tools": _as_list("tools", tools) if has_own_tools else [tools] * len(prompts),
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
        replace(batch, prompt=prompt, answer=answer, tools=own, template_arguments=given)
        for prompt, answer, own, given in zip(prompts, *columns.values(), strict=True)
    ]


def _as_list(name: str, values: object) -> list[Any]:
    if isinstance(values, str | bytes | Mapping | set) or not isinstance(values, Iterable):
        raise InputTypeError(
            f"{name} must be a list, not {type(values).__name__}. For one answer, use check."
        )
    return list(values)
