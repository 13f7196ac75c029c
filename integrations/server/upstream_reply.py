"""What we read of an upstream's completion or chunks. All of it is passed on as it came."""

from collections import defaultdict
from contextlib import suppress
from typing import Any

from pydantic import BaseModel, Field, ValidationError
from pydantic_core import from_json

from .chat import Json
from .errors import ApiError

_TEXTS = ("reasoning_content", "reasoning", "refusal")


class Choice(BaseModel):
    message: Json | None = None
    delta: Json | None = None
    finish_reason: str | None = None


class _Completion(BaseModel):
    choices: list[Choice] | None = Field(default=None, max_length=1)


class StreamedMessage:
    """Deltas, put together again. Servers differ in what they send as a list."""

    def __init__(self) -> None:
        self._parts: list[Any] = []
        self._texts: defaultdict[str, list[str]] = defaultdict(list)
        self._calls: defaultdict[str, dict[str, str]] = defaultdict(lambda: defaultdict(str))

    def add(self, delta: Json) -> None:
        self._parts += _listed(delta.get("content"))
        for key in _TEXTS:
            if isinstance(text := delta.get(key), str):
                self._texts[key].append(text)
        for call in _listed(delta.get("tool_calls") or delta.get("function_call")):
            function = call.get("function", call) if isinstance(call, dict) else None
            for key, piece in function.items() if isinstance(function, dict) else ():
                self._calls[str(call.get("index"))][key] += piece if isinstance(piece, str) else ""

    @property
    def whole(self) -> Json:
        texts = {key: "".join(pieces) for key, pieces in self._texts.items()}
        return {"content": self._parts, "tool_calls": list(self._calls.values()), **texts}


def parse(data: bytes) -> Json:
    with suppress(ValueError):
        if isinstance(parsed := from_json(data), dict):
            return parsed
    raise malformed()


def choice_of(reply: Json) -> Choice:
    """An empty one, for a chunk that only gives the usage."""
    if error := reply.get("error"):
        message = error.get("message") if isinstance(error, dict) else error
        raise ApiError(502, "upstream_error", f"The upstream failed: {message}")
    try:
        return (_Completion.model_validate(reply).choices or [Choice()])[0]
    except ValidationError:
        raise malformed() from None


def malformed() -> ApiError:
    return ApiError(502, "upstream_error", "The upstream's reply is not in OpenAI's format.")


def _listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []
