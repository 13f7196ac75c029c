"""Chat messages, as OpenAI's API, its relatives and LangChain write them, brought into one form.

In that form `content` is text, and `reasoning`, `refusal` and `tool_calls` are there only if they
hold something. A call's arguments are a mapping, unless they are no JSON object.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, TypeGuard

from epgs_guard.errors import InputTypeError

Message = dict[str, Any]

REASONING_KEYS = ("reasoning_content", "reasoning", "thinking")
_CONTENT_KEYS = ("content", "tool_calls", "function_call", "refusal", *REASONING_KEYS)
_OLDER_ROLES = {"developer": "system", "function": "tool"}

_THOUGHTS = (*REASONING_KEYS, "redacted_thinking")
# What a provider's own tools did while it answered is context too.
_PROVIDER_TOOLS = ("server_tool_call", "server_tool_result")
_CALLS = ("tool_call", "tool_call_chunk", "invalid_tool_call", "tool_use", "function_call")
_MEDIA = ("image", "image_url", "input_image", "audio", "input_audio", "video", "file", "document")


def as_data(value: object) -> object:
    """The `openai` client's objects, as the JSON that they came from."""
    dump = None if isinstance(value, type) else getattr(value, "model_dump", None)
    return dump() if callable(dump) else value


def as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def is_message(value: object) -> TypeGuard[Mapping[str, Any]]:
    return (
        isinstance(value, Mapping)
        and isinstance(value.get("role"), str)
        and any(key in value for key in _CONTENT_KEYS)
    )


def read_message(given: Mapping[str, Any], name: str, joint: str = "\n") -> list[Message]:
    """The tool results among its parts, and then the message. `name` is for errors."""
    role = _OLDER_ROLES.get(given["role"], given["role"])
    texts, thoughts, refusals = [], [], []
    calls = list(map(_call, _listed(given.get("tool_calls") or given.get("function_call"))))
    results: list[Message] = []
    for part in _parts(given.get("content"), role, name):
        kind = part.get("type")
        if kind in _THOUGHTS:
            thoughts.append(_thought(part))
        elif kind in _PROVIDER_TOOLS:
            thoughts.append(as_json(part.get("args", part.get("output"))))
        elif kind in _CALLS:
            call = _call(part)
            calls += [] if call in calls else [call]
        elif kind == "tool_result":
            result = {"role": "tool", "tool_call_id": part.get("tool_use_id")}
            results += read_message(result | {"content": part.get("content")}, name)
        elif kind == "refusal":
            refusals.append(str(part.get("refusal") or ""))
        elif isinstance(part.get("text"), str) and (kind or role != "tool" or len(part) == 1):
            texts.append(part["text"])
        elif kind not in _MEDIA and (role == "tool" or kind == "json"):
            texts.append(as_json(part.get("json", part)))
        else:
            raise InputTypeError(f"{name} has a part that is not text. Only text can be checked.")

    found = {
        "reasoning": joint.join(filter(None, thoughts)) or _thought(given, REASONING_KEYS),
        "refusal": given.get("refusal") or joint.join(refusals),
        "tool_calls": calls,
    }
    # Templates test for keys, and Parquet gives every message the keys of all.
    others = {k: v for k, v in given.items() if v is not None and k not in _CONTENT_KEYS}
    message = others | {"role": role, "content": joint.join(texts)}
    message |= {key: value for key, value in found.items() if value}
    return results if results and not (texts or calls) else [*results, message]


def _parts(content: object, role: str, name: str) -> Iterator[Mapping[str, Any]]:
    if not isinstance(content, str | list | tuple | None):
        if role != "tool":
            raise InputTypeError(
                f"{name} must have a string or a list of text parts as its content, "
                f"not {type(content).__name__}."
            )
        content = as_json(content)
    for part in map(as_data, _listed(content)):
        if isinstance(part, Mapping) and part.get("type") == "non_standard":
            part = part.get("value")
        if isinstance(part, Mapping):
            yield part
        else:
            yield {"text": part if isinstance(part, str) or role != "tool" else as_json(part)}


def _listed(value: object) -> list[Any]:
    if isinstance(value, list | tuple):
        return list(value)
    return [] if value is None else [value]


def _thought(value: object, keys: tuple[str, ...] = (*REASONING_KEYS, "text", "summary")) -> str:
    """Providers nest the text in several ways, and leave it out when it is encrypted."""
    if isinstance(value, Mapping):
        return next(filter(None, (_thought(value.get(key)) for key in keys)), "")
    if isinstance(value, list | tuple):
        return "\n".join(map(_thought, value))
    return value if isinstance(value, str) else ""


def _call(given: object) -> dict[str, Any]:
    if not isinstance(call := as_data(given), Mapping):
        raise InputTypeError(f"A tool call must be a mapping, not {type(call).__name__}.")
    function = call["function"] if isinstance(call.get("function"), Mapping) else call
    found = (function.get(key) for key in ("arguments", "args", "input"))
    arguments: Any = next(filter(None, found), {})
    if isinstance(arguments, str):
        with suppress(ValueError, RecursionError):
            arguments = json.loads(arguments)
    if not isinstance(arguments, Mapping | str):
        arguments = {} if arguments is None else as_json(arguments)
    read = {"name": str(function.get("name") or ""), "arguments": arguments}
    call_id = call.get("call_id") or call.get("id")
    return ({"id": call_id} if call_id else {}) | {"type": "function", "function": read}
