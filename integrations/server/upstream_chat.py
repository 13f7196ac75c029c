"""Chat completions that another server writes, and that this one checks."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager, suppress

import httpx

from epgs_guard.extending import KEY

from .chat import Json
from .chat_request import item_of
from .checks import Checks
from .errors import ApiError
from .metrics import Metrics
from .settings import ServerSettings
from .upstream_reply import StreamedMessage, choice_of, malformed, parse

CONNECT_SECONDS = 5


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
            return parse(await response.aread())

    async def complete(self, body: Json) -> Json:
        async with self._calling("POST", "chat/completions", body) as response:
            reply = parse(await response.aread())
        if (choice := choice_of(reply)).message is None:
            raise malformed()
        return reply | await self._entry(body, choice.message, choice.finish_reason)

    async def stream(self, body: Json) -> AsyncGenerator[Json, None]:
        message, reason = StreamedMessage(), None
        held: list[Json] = []  # from the chunk that finishes, which is to carry the verdict
        async with self._calling("POST", "chat/completions", body) as response:
            async for data in _events(response):
                chunk = parse(data)
                chunk.pop(KEY, None)
                choice = choice_of(chunk)
                message.add(choice.delta or {})
                if reason := reason or choice.finish_reason:
                    held.append(chunk)
                else:
                    yield chunk
        if not held:
            raise ApiError(502, "upstream_error", "The upstream's answer broke off, unchecked.")
        held[0] |= await self._entry(body, message.whole, reason)
        for chunk in held:
            yield chunk

    async def _entry(self, body: Json, message: Json, reason: str | None) -> Json:
        answer = {"message": message, "finish_reason": reason}
        return {KEY: self._metrics.entry(await self._checks.of_answer(item_of(body, answer)))}

    @asynccontextmanager
    async def _calling(
        self, method: str, path: str, body: Json | None = None
    ) -> AsyncIterator[httpx.Response]:
        if body and body.get("n") not in (None, 1):
            raise ApiError(400, "unsupported_parameter", "n must be 1: there is one verdict.", "n")
        sent = body and {key: value for key, value in body.items() if key != "sources"}
        try:
            async with self.client.stream(method, path, json=sent) as response:
                if not response.is_success:
                    refusal = await _refusal(response)
                    refusal.retry_after = response.headers.get("Retry-After")
                    raise refusal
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
                if data:  # An empty event only keeps the connection open.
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
