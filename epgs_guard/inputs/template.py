"""A tokenizer's chat template, known only by what it renders."""

import inspect
import re
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from itertools import count
from typing import Any

from epgs_guard.errors import InputError
from epgs_guard.inputs.messages import REASONING_KEYS, Message
from epgs_guard.inputs.prompts import Prompt
from epgs_guard.inputs.reasoning import MISTRAL, THINK, Frame
from epgs_guard.inputs.reshaping import reshapings, with_tools_as_text
from epgs_guard.inputs.spans import shared_length

# Some templates stamp the date on the prompt, which would move every score each day.
SCORING_DATE = datetime(2026, 1, 1)

_MARK = re.compile(r"xmark\d+x")
_QUESTION, _REASONING, _ANSWER = "xmark1x", "xmark2x", "xmark3x"
_ASKED: Message = {"role": "user", "content": _QUESTION}
_NO_PARAMETERS = {"type": "object", "properties": {}}


class ChatTemplate:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        # These would change what the call does, or run a template of the sender's choosing.
        taken = {*inspect.signature(tokenizer.apply_chat_template).parameters}
        self._reserved = taken - {"documents"} | {"messages", "conversations"}

    @property
    def source(self) -> str:
        """Empty if there is none."""
        return str(self._tokenizer.chat_template or "")

    def apply(self, prompt: Prompt, is_today: bool = False, opens_turn: bool = True) -> str:
        arguments = {} if is_today else {"strftime_now": SCORING_DATE.strftime}
        try:
            return str(
                self._tokenizer.apply_chat_template(
                    prompt.content,
                    tools=prompt.tools or None,
                    tokenize=False,
                    add_generation_prompt=opens_turn,
                    **arguments | prompt.template_arguments,
                )
            )
        except Exception as error:  # A template is a program, and can fail in any way.
            raise InputError(f"The chat template refuses these messages: {error}") from error

    def fitted(self, prompt: Prompt, messages: list[Message]) -> Prompt:
        """The prompt in the first form of which the template shows every part."""
        if reserved := self._reserved & prompt.template_arguments.keys():
            raise InputError(f"template_arguments cannot set {min(reserved)!r}.")
        if prompt.tools and not self._shows_tools(prompt):
            messages, prompt = with_tools_as_text(messages, prompt.tools), replace(prompt, tools=[])
        marked, marks = _marked(messages)
        tried: list[list[Message]] = []
        refusal = InputError("The chat template drops a part of these messages.")
        for reshape in reshapings():
            if (candidate := reshape(marked)) in tried:
                continue
            tried.append(candidate)
            try:
                shown = self.apply(replace(prompt, content=candidate))
                if marks <= set(_MARK.findall(shown.lower())):
                    return replace(prompt, content=reshape(messages))
            except InputError as error:
                refusal = error
        raise refusal

    def frame(self, prompt: Prompt, text: str) -> Frame:
        """For a prompt that was rendered as `text`."""
        direct, reasoned = self._leads_to_answer(prompt, text)
        before, shows_reasoning, after = (reasoned or "").partition(_REASONING)
        if shows_reasoning and after.strip():
            is_open = not before.strip()
            return Frame(
                after * is_open if direct is None else direct, before, after, True, is_open
            )
        for opener, closer in (THINK, MISTRAL):
            if text.rstrip().endswith(opener):
                return Frame(direct or f"\n{closer}\n\n", "", f"\n{closer}\n\n", True, True)
        opener, closer = style = MISTRAL if MISTRAL.closer in self.source else THINK
        is_own = closer in self.source
        # DeepSeek's models leave out the opener, also under templates that do not write it.
        may_lack_opener = is_own and style is THINK and not text.rstrip().endswith(closer)
        return Frame(direct or "", f"{opener}\n", f"\n{closer}\n\n", is_own, may_lack_opener)

    def _leads_to_answer(self, prompt: Prompt, text: str) -> list[str | None]:
        """What the template puts between `text` and an answer, without reasoning and with it."""
        if not self.source:
            return [None, None]
        asked = Prompt([_ASKED], [], prompt.template_arguments)
        with suppress(InputError):
            opened = self.apply(asked)
            if isinstance(prompt.content, str):
                ending = opened.rpartition(_QUESTION)[2]
            else:
                ending = opened[shared_length(opened, self.apply(asked, opens_turn=False)) :]
            if text.endswith(ending) and (ending or not isinstance(prompt.content, str)):
                reasoning = dict.fromkeys(REASONING_KEYS, _REASONING)
                return [self._lead(asked, opened, fields) for fields in ({}, reasoning)]
        return [None, None]

    def _lead(self, asked: Prompt, opened: str, fields: Message) -> str | None:
        reply = {"role": "assistant", "content": _ANSWER, **fields}
        with suppress(InputError):
            whole = self.apply(replace(asked, content=[_ASKED, reply]), opens_turn=False)
            lead, shows_answer, _ = whole.partition(_ANSWER)
            if shows_answer and lead.startswith(opened):
                return lead[len(opened) :]
        return None

    def _shows_tools(self, prompt: Prompt) -> bool:
        asked = replace(prompt, content=[_ASKED])
        marked = {"name": _ANSWER, "description": "", "parameters": _NO_PARAMETERS}
        tools = [*prompt.tools, {"type": "function", "function": marked}]
        with suppress(InputError):
            return _ANSWER in self.apply(replace(asked, tools=tools))
        return False


def _marked(messages: list[Message]) -> tuple[list[Message], set[str]]:
    """The same conversation with a mark for each text, since templates trim and escape texts."""
    numbers, marks = count(), set()

    def mark() -> str:
        marks.add(made := f"xmark{next(numbers)}x")
        return made

    def call(given: dict[str, Any]) -> dict[str, Any]:
        arguments = given["function"]["arguments"]
        arguments = mark() if isinstance(arguments, str) else arguments and {"key": mark()}
        return given | {"function": {"name": mark(), "arguments": arguments}}

    marked = [
        message
        | {"content": message["content"] and mark()}
        | ({"tool_calls": list(map(call, calls))} if (calls := message.get("tool_calls")) else {})
        for message in messages
    ]
    return marked, marks
