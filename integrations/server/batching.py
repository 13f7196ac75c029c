"""A bounded queue that checks the items of concurrent requests together."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ConfigDict

from epgs_guard import Verdict

from .errors import ApiError
from .metrics import Metrics
from .settings import ServerSettings

if TYPE_CHECKING:
    from epgs_guard import EPGSDetector

# A running batch cannot be stopped, so it is kept short.
BATCH_ITEMS = 32
BATCH_TOKENS = 8192
# Clients that were answered together come back together.
LINGER_SECONDS = 0.005


class CheckItem(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", strict=True)

    # The detector has the clearer errors for these.
    prompt: Any
    answer: Any
    sources: Any = None
    tools: Any = None
    template_arguments: Any = None
    chat: bool | None = None


class Batcher:
    def __init__(
        self, detector: "EPGSDetector", settings: ServerSettings, metrics: Metrics
    ) -> None:
        self._detector, self._settings, self._metrics = detector, settings, metrics
        # In order of arrival: each item with its number of tokens.
        self._waiting: dict[asyncio.Future[Verdict], tuple[CheckItem, int]] = {}
        self._worker: asyncio.Task[None] | None = None
        # Always the same thread: the allocator keeps a batch's peak for each thread that ran one.
        self._thread = ThreadPoolExecutor(1, "epgs-guard-checks")
        metrics.queued.set_function(lambda: len(self._waiting))

    def has_room(self, count: int) -> bool:
        return len(self._waiting) + count <= self._settings.max_queue

    def require_room(self, count: int) -> None:
        if not self.has_room(count):
            raise ApiError(429, "queue_full", "Too many checks are waiting. Try again shortly.")

    async def check(self, items: Sequence[tuple[CheckItem, int]]) -> list[Verdict]:
        """All items are admitted, or none. A caller that is cancelled takes its items along."""
        self.require_room(len(items))
        futures = [asyncio.get_running_loop().create_future() for _ in items]
        self._waiting.update(zip(futures, items, strict=True))
        if not self._worker or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        try:
            async with asyncio.timeout(self._settings.timeout):
                return list(await asyncio.gather(*futures))
        except TimeoutError:
            limit = self._settings.timeout
            raise ApiError(504, "timeout", f"The check took more than {limit:g} s.") from None
        finally:
            for future in futures:
                self._waiting.pop(future, None)

    async def _work(self) -> None:
        while self._waiting:
            if len(self._waiting) < BATCH_ITEMS:
                await asyncio.sleep(LINGER_SECONDS)
            if batch := self._next_batch():
                self._metrics.batch_size.observe(len(batch))
                verdicts = await asyncio.wrap_future(
                    self._thread.submit(self._check, [*batch.values()])
                )
                for future, verdict in zip(batch, verdicts, strict=True):
                    if not future.done():
                        future.set_result(verdict)

    def _next_batch(self) -> dict["asyncio.Future[Verdict]", CheckItem]:
        """The oldest item, and the next ones that can go with it."""
        batch: dict[asyncio.Future[Verdict], CheckItem] = {}
        room = BATCH_TOKENS
        for future, (item, tokens) in list(self._waiting.items()):
            first = next(iter(batch.values()), None)
            if not first or (tokens <= room and item.chat == first.chat):
                batch[future], room = item, room - tokens
                del self._waiting[future]
            if len(batch) == BATCH_ITEMS:
                break
        return batch

    def _check(self, items: Sequence[CheckItem]) -> list[Verdict]:
        answers = [item.answer for item in items]
        try:
            return self._detector.check_batch(
                [item.prompt for item in items],
                answers,
                sources=[item.sources for item in items],
                chat=items[0].chat,
                tools=[item.tools or None for item in items],
                template_arguments=[item.template_arguments for item in items],
            )
        except Exception as error:  # The worker must live on, and every caller must hear back.
            return [self._detector.not_checked(answer, error) for answer in answers]
