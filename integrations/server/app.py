"""The routes."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import FileResponse, JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic_core import from_json
from starlette.exceptions import HTTPException

from .chat import Chats
from .checks import Checks
from .errors import ApiError
from .gate import Gate
from .local_chat import LocalChat
from .metrics import Metrics
from .settings import ServerSettings
from .upstream_chat import UpstreamChat

if TYPE_CHECKING:
    from epgs_guard import EPGSDetector

PAGE = Path(__file__).with_name("page")
_PAGE_HEADERS = {"Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'"}


def create_app(detector: "EPGSDetector", settings: ServerSettings | None = None) -> FastAPI:
    settings, metrics = settings or ServerSettings(), Metrics()
    checks = Checks(detector, settings, metrics)
    upstream = UpstreamChat(checks, settings, metrics) if settings.upstream else None
    chats = Chats(upstream or LocalChat(detector, checks, settings, metrics), settings, metrics)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        if upstream:
            await upstream.client.aclose()

    # FastAPI's own documentation pages would load scripts from elsewhere.
    app = FastAPI(openapi_url=None, lifespan=lifespan)
    app.add_middleware(Gate, settings=settings, metrics=metrics)

    @app.exception_handler(HTTPException)
    async def no_such_route(_: Request, error: HTTPException) -> Response:
        return ApiError(error.status_code, "unknown_route", f"{error.detail}.").response()

    @app.post("/v1/check")
    async def check(request: Request) -> Response:
        return JSONResponse(await checks.respond(await _json(request)))

    @app.post("/v1/chat/completions")
    async def chat(request: Request) -> Response:
        return await chats.respond(await _json(request))

    @app.get("/v1/models")
    async def models() -> Response:
        async with chats.admitted():
            return JSONResponse(await chats.writer.models())

    @app.get("/health")
    async def health() -> Response:
        return JSONResponse({"status": "ok"})

    @app.get("/ready")
    async def ready() -> Response:
        if not checks.batcher.has_room(1):
            raise ApiError(503, "queue_full", "The queue is full.")
        return JSONResponse({"status": "ready"})

    @app.get("/metrics")
    async def scrape() -> Response:
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/")
    @app.get("/page.js")
    @app.get("/page.css")
    async def page(request: Request) -> Response:
        name = request.scope["route"].path.strip("/") or "page.html"
        return FileResponse(PAGE / name, headers=_PAGE_HEADERS)

    return app


async def _json(request: Request) -> Any:
    try:
        return from_json(await request.body(), allow_inf_nan=False)
    except ValueError as error:
        raise ApiError(400, "invalid_json", f"The body is not JSON: {error}.") from error
