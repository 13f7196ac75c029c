import logging
from typing import Annotated

import typer

from epgs_guard.cli.common import DetectorOptions, detector_command


@detector_command
def serve(
    options: DetectorOptions,
    host: Annotated[str, typer.Option(help="Any but loopback needs an API key.")] = "127.0.0.1",
    port: int = 8000,
    api_key: Annotated[
        str | None, typer.Option(envvar="EPGS_GUARD_API_KEY", help="What clients must send.")
    ] = None,
    upstream: Annotated[
        str | None, typer.Option(help="An OpenAI-compatible server that writes the answers.")
    ] = None,
    upstream_key: Annotated[
        str | None, typer.Option(envvar="EPGS_GUARD_UPSTREAM_KEY", help="That server's key.")
    ] = None,
    timeout: Annotated[float | None, typer.Option(help="Seconds for a check.")] = None,
    chat_timeout: Annotated[float | None, typer.Option(help="Seconds for a chat.")] = None,
    max_queue: Annotated[int | None, typer.Option(help="Items that may wait.")] = None,
    max_chats: Annotated[int | None, typer.Option(help="Chats that may run or wait.")] = None,
    max_body_bytes: Annotated[int | None, typer.Option(help="Of a request.")] = None,
    max_tokens: Annotated[int | None, typer.Option(help="Of prompt and answer.")] = None,
    max_new_tokens: Annotated[int | None, typer.Option(help="Of a chat's answer.")] = None,
) -> None:
    """Serve checks, OpenAI-style chat completions and a page over HTTP."""
    given = {name: value for name, value in locals().items() if value is not None}
    from epgs_guard.integrations.server import Listener, ServerSettings

    known = {name: value for name, value in given.items() if name in ServerSettings.model_fields}
    listener = Listener(host, port, ServerSettings(model_name=options.model, **known))
    detector = options.load()
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("epgs_guard").setLevel(logging.INFO)
    listener.serve(detector)
