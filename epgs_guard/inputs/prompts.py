"""Prompts as users pass them, checked and brought into one form."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from inspect import isroutine
from typing import Any

from epgs_guard.errors import InputError, InputTypeError
from epgs_guard.inputs.messages import REASONING_KEYS, Message, as_data, is_message, read_message
from epgs_guard.inputs.reasoning import KNOWN_STYLES, find_block

PromptLike = str | Sequence[Mapping[str, Any]]
ToolsLike = Sequence[Any] | None
ArgumentsLike = Mapping[str, Any] | None


@dataclass(frozen=True)
class Prompt:
    """Raw text, or chat messages in the form of `messages.py`."""

    content: str | list[Message]
    tools: list[dict[str, Any]] = field(default_factory=list)
    template_arguments: dict[str, Any] = field(default_factory=dict)
    # For each message, which of those given it came from. A tool result can split one.
    origins: list[int] = field(default_factory=list)

    @property
    def text(self) -> str:
        """The part that asks: the raw text, or the last user turn."""
        if isinstance(self.content, str):
            return self.content
        return str(self.content[self._asking_turn]["content"])

    def with_text(self, text: str) -> "Prompt":
        if isinstance(self.content, str):
            return replace(self, content=text)
        messages = list(self.content)
        messages[self._asking_turn] = {**messages[self._asking_turn], "content": text}
        return replace(self, content=messages)

    @property
    def _asking_turn(self) -> int:
        turns = [m["role"] == "user" for m in self.content if isinstance(m, dict)]
        return max((index for index, is_user in enumerate(turns) if is_user), default=-1)


def read_prompt(
    prompt: object,
    string_is_user_turn: bool,
    tools: object = None,
    template_arguments: object = None,
) -> Prompt:
    if not isinstance(template_arguments, Mapping | None):
        raise InputTypeError(
            f"template_arguments must be a mapping, not {type(template_arguments).__name__}."
        )
    content, origins = _content(prompt, string_is_user_turn)
    read = Prompt(content, _tools(tools), dict(template_arguments or {}), origins)
    if isinstance(content, str) and (read.tools or read.template_arguments):
        raise InputError("A raw prompt has no chat template for tools or template_arguments.")
    return read


def _content(prompt: object, string_is_user_turn: bool) -> tuple[str | list[Message], list[int]]:
    if isinstance(prompt, str):
        if not prompt.strip():
            raise InputError("The prompt is empty. Pass the prompt that led to the answer.")
        return [{"role": "user", "content": prompt}] if string_is_user_turn else prompt, [0]
    if not isinstance(prompt, list | tuple):
        raise InputTypeError(
            f"The prompt must be a string or a list of chat messages, not {type(prompt).__name__}."
        )
    messages: list[Message] = []
    origins: list[int] = []
    for index, message in enumerate(map(as_data, prompt)):
        if not is_message(message):
            raise InputTypeError(
                f'Message {index} must be a mapping like {{"role": "user", "content": "…"}}. '
                "To check several prompts, use check_batch."
            )
        messages += map(_as_history, read_message(message, f"Message {index}"))
        origins += [index] * (len(messages) - len(origins))
    if not any(message["content"].strip() for message in messages):
        raise InputError("The prompt has no message with text. Pass the chat before the answer.")
    return messages, origins


def _as_history(message: Message) -> Message:
    """Reasoning goes where templates look for it, so that each keeps or drops it in its own way."""
    text = message["content"] or str(message.pop("refusal", ""))
    if message["role"] == "assistant" and (block := find_block(text, KNOWN_STYLES)):
        message.setdefault("reasoning", block.body.of(text).strip())
        text = text[block.end :]
    reasoning = message.pop("reasoning", "")
    return (
        message | {"content": text} | dict.fromkeys(REASONING_KEYS if reasoning else (), reasoning)
    )


def _tools(tools: object) -> list[dict[str, Any]]:
    if not isinstance(tools, list | tuple | None):
        raise InputTypeError(f"tools must be a list of schemas, not {type(tools).__name__}.")
    return [_tool(tool, index) for index, tool in enumerate(tools or ())]


def _tool(tool: object, index: int) -> dict[str, Any]:
    """In the form of OpenAI's chat API, which templates expect."""
    if isroutine(tool):
        from transformers.utils.chat_template_utils import get_json_schema

        try:
            return dict(get_json_schema(tool))
        except Exception as error:  # Its errors for docstrings and type hints have no other base.
            raise InputError(f"Tool {index} gives no schema: {error}") from error
    if not isinstance(schema := as_data(tool), Mapping):
        raise InputTypeError(f"Tool {index} must be a JSON schema, not {type(tool).__name__}.")
    if "function" in schema or "name" not in schema:
        return dict(schema)
    renamed = {"parameters" if k == "input_schema" else k: v for k, v in schema.items()}
    return {"type": "function", "function": {k: v for k, v in renamed.items() if k != "type"}}
