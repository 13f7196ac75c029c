"""Other forms of one conversation, for templates that refuse or drop a part of it."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from itertools import groupby, product
from typing import Any

from epgs_guard.inputs.messages import REASONING_KEYS, Message, as_json

Messages = list[Message]
Reshape = Callable[[Messages], Messages]


def reshapings() -> Iterator[Reshape]:
    """From no change to the most. None depends on what a text says."""
    for parts, *steps in product(_CONTENT_FORMS, _TOOL_FORMS, _SYSTEM_FORMS, _TURN_FORMS):
        yield partial(_in_turn, [*steps, parts])
    yield _one_user_turn


def with_tools_as_text(messages: Messages, tools: Sequence[dict[str, Any]]) -> Messages:
    text = "\n".join(["Tools that you can call:", *map(as_json, tools)])
    first, *rest = messages
    if first["role"] != "system":
        return [{"role": "system", "content": text}, *messages]
    return [first | {"content": _joined(first["content"], text)}, *rest]


def _in_turn(steps: Sequence[Reshape], messages: Messages) -> Messages:
    return reduce(lambda done, step: step(done), steps, messages)


def _joined(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))


def _text_apart(messages: Messages) -> Messages:
    """Many templates show either a message's text or its calls."""
    apart = []
    for message in messages:
        if message["content"] and "tool_calls" in message:
            apart.append(_without(message, "tool_calls", *REASONING_KEYS))
            message = message | {"content": ""}
        apart.append(message)
    return apart


def _one_call_each(messages: Messages) -> Messages:
    """Each call in a message of its own, followed by its result."""
    single: Messages = []
    waiting: Messages = []  # calls, which go out as their results come
    for message in _text_apart(messages):
        if message["role"] == "tool" and waiting:
            ids = [call["tool_calls"][0].get("id") for call in waiting]
            wanted = message.get("tool_call_id")
            single += [waiting.pop(ids.index(wanted) if wanted in ids else 0), message]
            continue
        single += waiting
        waiting = [message | {"tool_calls": [call]} for call in message.get("tool_calls", ())]
        waiting[1:] = [_without(later, *REASONING_KEYS) for later in waiting[1:]]
        single += [] if waiting else [message]
    return single + waiting


def _null_beside_calls(messages: Messages, as_strings: bool) -> Messages:
    """DeepSeek's templates show calls only beside null content, and some join their arguments."""

    def call(given: dict[str, Any]) -> dict[str, Any]:
        function = given["function"]
        if as_strings and not isinstance(function["arguments"], str):
            function = function | {"arguments": as_json(function["arguments"])}
        return given | {"function": function}

    return [
        m | {"content": None, "tool_calls": list(map(call, m["tool_calls"]))}
        if "tool_calls" in m
        else m
        for m in _text_apart(messages)
    ]


def _calls_as_text(messages: Messages) -> Messages:
    def with_calls(message: Message) -> str:
        calls = (
            f"Tool call: {as_json(call['function'])}" for call in message.get("tool_calls", ())
        )
        return _joined(message["content"], *calls)

    # Text has no ids, so only its place can tie a result to its call.
    paired = _one_call_each(messages)
    return [_without(m, "tool_calls") | {"content": with_calls(m)} for m in paired]


def _other_roles_as_user(messages: Messages) -> Messages:
    def as_user(message: Message) -> Message:
        label = "Tool result" if message["role"] == "tool" else message["role"]
        return {"role": "user", "content": f"{label}: {message['content']}"}

    known = ("system", "user", "assistant")
    return [m if m["role"] in known else as_user(m) for m in _calls_as_text(messages)]


def _one_system_turn(messages: Messages) -> Messages:
    system = [m["content"] for m in messages if m["role"] == "system"]
    rest = [m for m in messages if m["role"] != "system"]
    return [{"role": "system", "content": _joined(*system)}, *rest] if system else rest


def _system_as_user(messages: Messages) -> Messages:
    return _alternating([m | {"role": "user"} if m["role"] == "system" else m for m in messages])


def _alternating(messages: Messages) -> Messages:
    merged: Messages = []
    for (role, has_calls), group in groupby(messages, lambda m: (m["role"], "tool_calls" in m)):
        own = list(group)
        if role == "assistant" and all(m["role"] == "system" for m in merged[-1:]):
            merged.append({"role": "user", "content": ""})
        if role == "tool" or has_calls:
            merged += own
        else:
            merged.append(own[-1] | {"content": _joined(*(m["content"] for m in own))})
    return merged


def _one_user_turn(messages: Messages) -> Messages:
    turns = (f"{m['role']}: {m['content']}" for m in _calls_as_text(messages))
    return [{"role": "user", "content": _joined(*turns)}]


def _content_in_parts(messages: Messages) -> Messages:
    """The templates of some multimodal models read nothing else."""
    return [m | {"content": [{"type": "text", "text": m["content"] or ""}]} for m in messages]


def _without(message: Message, *keys: str) -> Message:
    return {key: value for key, value in message.items() if key not in keys}


_TOOL_FORMS: list[Reshape] = [
    list,
    _text_apart,
    _one_call_each,
    partial(_null_beside_calls, as_strings=False),
    partial(_null_beside_calls, as_strings=True),
    _calls_as_text,
    _other_roles_as_user,
]
_SYSTEM_FORMS: list[Reshape] = [list, _one_system_turn, _system_as_user]
_TURN_FORMS: list[Reshape] = [list, _alternating]
_CONTENT_FORMS: list[Reshape] = [list, _content_in_parts]
