"""Binding a port, and serving on it until told to stop."""

import signal
import socket
import threading
from typing import TYPE_CHECKING

import uvicorn

from epgs_guard import SettingsError
from epgs_guard.extending import log

from .app import create_app
from .gate import is_loopback
from .settings import ServerSettings

if TYPE_CHECKING:
    from epgs_guard import EPGSDetector


class Listener:
    """Takes its port at once, so that a taken or unsafe one fails before a model is loaded."""

    def __init__(self, host: str, port: int, settings: ServerSettings) -> None:
        if not is_loopback(host) and not settings.api_key:
            raise SettingsError(
                f"Serving on {host!r} needs an API key. Set EPGS_GUARD_API_KEY or pass --api-key."
            )
        self._settings = settings
        self._server: uvicorn.Server | None = None
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        # asyncio turns off Nagle's delay only on sockets that name their protocol.
        self._socket = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            self._socket.bind((host, port))
        except (OSError, OverflowError) as error:
            self._socket.close()
            raise SettingsError(f"Cannot serve on {host}, port {port}: {error}") from error
        shown = f"[{host}]" if ":" in host else host
        self.url = f"http://{shown}:{self._socket.getsockname()[1]}"

    def serve(self, detector: "EPGSDetector") -> None:
        """Blocks. On SIGTERM or `stop`, it takes no new request and finishes the open ones."""
        settings = self._settings
        config = uvicorn.Config(
            create_app(detector, settings),
            log_config=None,
            access_log=False,  # It would log query strings.
            timeout_graceful_shutdown=int(max(settings.timeout, settings.chat_timeout)) + 1,
        )
        self._server = uvicorn.Server(config)
        if threading.current_thread() is threading.main_thread():
            # uvicorn raises the signal again once it has drained, which would look like a crash.
            signal.signal(signal.SIGTERM, lambda *_: self.stop())
        self._socket.listen()
        log.info("serving", url=self.url)
        self._server.run([self._socket])

    def stop(self) -> None:
        if self._server:
            self._server.should_exit = True
