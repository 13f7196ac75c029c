"""`POST /v1/chat/completions`: admission, the time limit, and server-sent events."""

import asyncio
import json
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager
from typing import Any, Protocol

from fastapi import Response
from fastapi.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from .errors import ApiError
from .metrics import Metrics
from .settings import ServerSettings

Json = dict[str, Any]

_EVENT_HEADERS = [(b"content-type", b"text/event-stream"), (b"cache-control", b"no-cache")]


class Writer(Protocol):
    async def models(self) -> Json: ...
    async def complete(self, body: Json) -> Json: ...
    def stream(self, body: Json) -> AsyncGenerator[Json, None]: ...


class Chats:
    def __init__(self, writer: Writer, settings: ServerSettings, metrics: Metrics) -> None:
        self.writer, self._settings = writer, settings
        self._count = 0
        metrics.chats.set_function(lambda: self._count)

    async def respond(self, body: object) -> Response:
        if not isinstance(body, dict):
            raise ApiError(400, "invalid_value", "The body must be a JSON object.")
        if body.get("stream"):
            return _EventStream(self, body)
        async with self.admitted():
            return JSONResponse(await self.writer.complete(body))

    @asynccontextmanager
    async def admitted(self) -> AsyncIterator[None]:
        if self._count >= self._settings.max_chats:
            raise ApiError(429, "queue_full", "Too many chats are running. Try again shortly.")
        self._count += 1
        try:
            async with asyncio.timeout(limit := self._settings.chat_timeout):
                yield
        except TimeoutError:
            raise ApiError(504, "timeout", f"The answer took more than {limit:g} s.") from None
        finally:
            self._count -= 1


class _EventStream(Response):
    """Starts with the first event, so that an error before it still gets its own status."""

    def __init__(self, chats: Chats, body: Json) -> None:
        super().__init__()
        self._chats, self._request = chats, body

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        has_started, last = False, "[DONE]"
        try:
            events = self._chats.writer.stream(self._request)
            async with self._chats.admitted(), aclosing(events):
                async for event in events:
                    if not has_started:
                        start = {"status": 200, "headers": _EVENT_HEADERS}
                        await send({"type": "http.response.start", **start})
                        has_started = True
                    await send(_event(json.dumps(event)) | {"more_body": True})
        except Exception as error:
            if not has_started:
                raise
            last = json.dumps(ApiError.of(error).body)
        await send(_event(last))


def _event(data: str) -> Json:
    return {"type": "http.response.body", "body": f"data: {data}\n\n".encode()}
