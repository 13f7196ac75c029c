"""Chat completions that another server writes, and that this one checks."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import httpx
from pydantic import BaseModel, Field, ValidationError
from pydantic_core import from_json

from epgs_guard import Verdict
from epgs_guard.extending import KEY

from .chat import Json
from .checks import Checks
from .errors import ApiError
from .metrics import Metrics
from .settings import ServerSettings

CONNECT_SECONDS = 5


class _Message(BaseModel):
    content: str | None = None
    tool_calls: list[Any] | None = None


class _Choice(BaseModel):
    message: _Message | None = None
    delta: _Message | None = None
    finish_reason: str | None = None


class _Reply(BaseModel):
    """What we read of a completion or a chunk. The rest is passed on as it came."""

    choices: list[_Choice] = Field(max_length=1)


class UpstreamChat:
    def __init__(self, checks: Checks, settings: ServerSettings, metrics: Metrics) -> None:
        self._checks, self._metrics = checks, metrics
        key = settings.upstream_key
        self.client = httpx.AsyncClient(
            base_url=settings.upstream or "",
            headers={"Authorization": f"Bearer {key.get_secret_value()}"} if key else {},
            timeout=httpx.Timeout(settings.chat_timeout, connect=CONNECT_SECONDS),
            limits=httpx.Limits(max_connections=None),
            trust_env=False,  # A proxy in the environment must not see prompts unasked.
        )

    async def models(self) -> Json:
        async with self._calling("GET", "models") as response:
            return _parse(await response.aread())

    async def complete(self, body: Json) -> Json:
        async with self._calling("POST", "chat/completions", body) as response:
            reply = _parse(await response.aread())
        if not (choices := _choices(reply)) or not (message := choices[0].message):
            raise _malformed()
        return reply | await self._entry(body, message.content or "", bool(message.tool_calls))

    async def stream(self, body: Json) -> AsyncGenerator[Json, None]:
        pieces, calls_tool = [], False
        held: list[Json] = []  # from the chunk that finishes, which is to carry the verdict
        async with self._calling("POST", "chat/completions", body) as response:
            async for data in _events(response):
                chunk = _parse(data)
                chunk.pop(KEY, None)
                choice = next(iter(_choices(chunk)), _Choice())
                if delta := choice.delta:
                    pieces.append(delta.content or "")
                    calls_tool = calls_tool or bool(delta.tool_calls)
                if held or choice.finish_reason:
                    held.append(chunk)
                else:
                    yield chunk
        if not held:
            raise ApiError(502, "upstream_error", "The upstream's answer broke off, unchecked.")
        held[0] |= await self._entry(body, "".join(pieces), calls_tool)
        for chunk in held:
            yield chunk

    async def _entry(self, body: Json, answer: str, calls_tool: bool) -> Json:
        if calls_tool and not answer.strip():
            verdict = Verdict.unscored(answer)
        else:
            verdict = await self._checks.of_answer(body.get("messages"), answer)
        return {KEY: self._metrics.entry(verdict)}

    @asynccontextmanager
    async def _calling(
        self, method: str, path: str, body: Json | None = None
    ) -> AsyncIterator[httpx.Response]:
        if body and body.get("n") not in (None, 1):
            raise ApiError(400, "unsupported_parameter", "n must be 1: there is one verdict.", "n")
        try:
            async with self.client.stream(method, path, json=body) as response:
                if not response.is_success:
                    raise await _refusal(response)
                yield response
        except httpx.TimeoutException as error:
            raise ApiError(504, "upstream_timeout", "The upstream did not answer.") from error
        except httpx.HTTPError as error:
            message = f"The upstream failed with {type(error).__name__}."
            raise ApiError(502, "upstream_error", message) from error


async def _events(response: httpx.Response) -> AsyncIterator[bytes]:
    # Split as bytes: `aiter_lines` would also split at U+2028, which JSON text may hold.
    rest = b""
    async for block in response.aiter_bytes():
        *lines, rest = (rest + block).split(b"\n")
        for line in lines:
            if line.startswith(b"data:"):
                if (data := line[5:].strip()) == b"[DONE]":
                    return
                yield data


async def _refusal(response: httpx.Response) -> ApiError:
    """A fault in the client's request is passed on. Any other is the gateway's."""
    status = response.status_code
    message = f"The upstream answered {status}."
    if not response.is_client_error or status in (401, 403):
        return ApiError(502, "upstream_error", message)
    await response.aread()
    with suppress(ValueError, LookupError, TypeError):
        error = response.json()["error"]
        code, param = str(error["code"] or "upstream_error"), error["param"]
        return ApiError(status, code, str(error["message"]), param)
    return ApiError(status, "upstream_error", f"{message} {response.text[:1000]}")


def _parse(data: bytes) -> Json:
    with suppress(ValueError):
        if isinstance(parsed := from_json(data), dict):
            return parsed
    raise _malformed()


def _choices(reply: Json) -> list[_Choice]:
    if error := reply.get("error"):
        message = error.get("message") if isinstance(error, dict) else error
        raise ApiError(502, "upstream_error", f"The upstream failed: {message}")
    try:
        return _Reply.model_validate(reply).choices
    except ValidationError:
        raise _malformed() from None


def _malformed() -> ApiError:
    return ApiError(502, "upstream_error", "The upstream's reply is not in OpenAI's format.")
