"""Turning a producer that pushes, as `generate` does, into a generator that is pulled."""

import asyncio
import queue
import threading
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import suppress
from typing import NamedTuple, TypeVar

T = TypeVar("T")

# It is given a function to emit with, and an event that tells it to stop.
Producer = Callable[[Callable[[T], None], threading.Event], None]


class _End(NamedTuple):
    error: BaseException | None


def relay(produce: Producer[T]) -> Generator[T, None, None]:
    items: queue.SimpleQueue[T | _End] = queue.SimpleQueue()
    thread, stop = _start(produce, items.put)
    try:
        while not isinstance(item := items.get(), _End):
            yield item
        if item.error:
            raise item.error
    finally:
        stop.set()
        thread.join()


async def arelay(produce: Producer[T]) -> AsyncGenerator[T, None]:
    items: asyncio.Queue[T | _End] = asyncio.Queue()
    loop = asyncio.get_running_loop()

    def emit(item: T | _End) -> None:
        with suppress(RuntimeError):  # The loop has closed, so nobody is listening.
            loop.call_soon_threadsafe(items.put_nowait, item)

    thread, stop = _start(produce, emit)
    try:
        while not isinstance(item := await items.get(), _End):
            yield item
        if item.error:
            raise item.error
    finally:
        stop.set()
        await asyncio.to_thread(thread.join)


def _start(
    produce: Producer[T], emit: Callable[[T | _End], None]
) -> tuple[threading.Thread, threading.Event]:
    stop = threading.Event()

    def work() -> None:
        try:
            produce(emit, stop)
        except BaseException as error:
            emit(_End(error))
        else:
            emit(_End(None))

    thread = threading.Thread(target=work, name="epgs-guard-stream")
    thread.start()
    return thread, stop
