"""Prompts as users pass them, checked and brought into one form."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from epgs_guard.errors import InputError, InputTypeError

PromptLike = str | Sequence[Mapping[str, Any]]
Message = dict[str, Any]


@dataclass(frozen=True)
class Prompt:
    """Raw text, or chat messages that each have a string as their content."""

    content: str | list[Message]

    @property
    def text(self) -> str:
        """The part that asks: the raw text, or the last user turn."""
        if isinstance(self.content, str):
            return self.content
        return str(self.content[self._asking_turn]["content"])

    def with_text(self, text: str) -> "Prompt":
        if isinstance(self.content, str):
            return Prompt(text)
        messages = list(self.content)
        messages[self._asking_turn] = {**messages[self._asking_turn], "content": text}
        return Prompt(messages)

    @property
    def _asking_turn(self) -> int:
        turns = [m["role"] == "user" for m in self.content if isinstance(m, dict)]
        return max((index for index, is_user in enumerate(turns) if is_user), default=-1)


def read_prompt(prompt: object, string_is_user_turn: bool) -> Prompt:
    if isinstance(prompt, str):
        if not prompt.strip():
            raise InputError("The prompt is empty. Pass the prompt that led to the answer.")
        return Prompt([{"role": "user", "content": prompt}] if string_is_user_turn else prompt)
    if not isinstance(prompt, list | tuple):
        raise InputTypeError(
            f"The prompt must be a string or a list of chat messages, not {type(prompt).__name__}."
        )
    messages = [_read_message(message, index) for index, message in enumerate(prompt)]
    if not any(message["content"].strip() for message in messages):
        raise InputError("The prompt has no message with text. Pass the chat before the answer.")
    return Prompt(messages)


def _read_message(message: object, index: int) -> Message:
    if (
        not isinstance(message, Mapping)
        or not isinstance(message.get("role"), str)
        or not ("content" in message or "tool_calls" in message)
    ):
        raise InputTypeError(
            f'Message {index} must be a mapping like {{"role": "user", "content": "…"}}. '
            "To check several prompts, use check_batch."
        )
    content = message.get("content")
    if content is None and message.get("tool_calls"):
        content = ""
    elif isinstance(content, list | tuple):
        content = "\n".join(_text_of(part, index) for part in content)
    if not isinstance(content, str):
        raise InputTypeError(
            f"The content of message {index} must be a string or a list of text parts, "
            f"not {type(content).__name__}."
        )
    return {**message, "content": content}


def _text_of(part: object, index: int) -> str:
    text = part.get("text") if isinstance(part, Mapping) else part
    if not isinstance(text, str):
        raise InputTypeError(
            f"Message {index} has a part that is not text. Only text prompts can be checked."
        )
    return text
