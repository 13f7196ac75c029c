"""What every request goes through: access, the body's size, hang-ups, errors and metrics."""

import asyncio
import time
from contextlib import suppress
from ipaddress import ip_address
from secrets import compare_digest

from fastapi import Request
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from epgs_guard.extending import log

from .errors import ApiError
from .metrics import Metrics
from .settings import ServerSettings

OPEN_PATHS = ("/", "/page.js", "/page.css", "/health", "/ready")
HUNG_UP = 499


def is_loopback(host: str | None) -> bool:
    with suppress(ValueError):
        return ip_address(host or "").is_loopback
    return host == "localhost"


class Gate:
    def __init__(self, app: ASGIApp, settings: ServerSettings, metrics: Metrics) -> None:
        self._app, self._settings, self._metrics = app, settings, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, status = time.perf_counter(), HUNG_UP

        async def noting_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            request = Request(scope, receive)
            if request.url.path not in OPEN_PATHS:
                self._admit(request)
            await self._until_hang_up(scope, await self._body(request), receive, noting_status)
        except ClientDisconnect:
            pass
        except Exception as error:
            await ApiError.of(error).response()(scope, receive, noting_status)
        # The route, because a path that a client made up may hold anything.
        route, seconds = getattr(scope.get("route"), "path", "other"), time.perf_counter() - started
        self._metrics.requests.labels(route, status).inc()
        self._metrics.seconds.labels(route).observe(seconds)
        log.info("request", route=route, status=status, seconds=round(seconds, 3))

    def _admit(self, request: Request) -> None:
        if key := self._settings.api_key:
            scheme, _, given = request.headers.get("authorization", "").partition(" ")
            matches = compare_digest(given.encode("latin-1"), key.get_secret_value().encode())
            if scheme.lower() != "bearer" or not matches:
                raise ApiError(401, "invalid_api_key", "Send the API key as a Bearer token.")
            return
        # Any web page can make a browser call a loopback port, under its own origin or name.
        origin = request.headers.get("origin")
        is_own_page = origin is None or origin.partition("://")[2] == request.url.netloc
        if not (is_loopback(request.url.hostname) and is_own_page):
            message = "Without an API key, this server answers only local clients, as localhost."
            raise ApiError(403, "forbidden", message)

    async def _body(self, request: Request) -> bytes:
        limit = self._settings.max_body_bytes
        too_large = ApiError(413, "body_too_large", f"A body may have at most {limit:,} bytes.")
        if int(request.headers.get("content-length", 0)) > limit:
            raise too_large
        body = bytearray()
        try:
            async with asyncio.timeout(self._settings.timeout):
                async for block in request.stream():
                    body += block
                    if len(body) > limit:
                        raise too_large
        except TimeoutError:
            raise ApiError(408, "timeout", "The body did not arrive in time.") from None
        return bytes(body)

    async def _until_hang_up(self, scope: Scope, body: bytes, receive: Receive, send: Send) -> None:
        replay: asyncio.Queue[Message] = asyncio.Queue()
        replay.put_nowait({"type": "http.request", "body": body})
        work = asyncio.ensure_future(self._app(scope, replay.get, send))
        # With the body read, the only message left is the disconnect.
        hang_up = asyncio.ensure_future(receive())
        try:
            await asyncio.wait([work, hang_up], return_when=asyncio.FIRST_COMPLETED)
        finally:
            hang_up.cancel()
            work.cancel()
            await asyncio.wait([work])
        if not work.cancelled():
            work.result()
