"""`POST /v1/check`, and the checking of answers that chats have produced."""

import asyncio
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ConfigDict

from epgs_guard import InputError, InputTooLongError, Verdict
from epgs_guard.extending import KEY

from .batching import Batcher, CheckItem
from .errors import ApiError
from .metrics import Metrics
from .settings import ServerSettings

if TYPE_CHECKING:
    from epgs_guard import EPGSDetector


class ManyItems(BaseModel):
    model_config = ConfigDict(extra="forbid")

    items: list[CheckItem]


class Checks:
    def __init__(
        self, detector: "EPGSDetector", settings: ServerSettings, metrics: Metrics
    ) -> None:
        self._detector, self._metrics = detector, metrics
        self._max_items = settings.max_queue
        self.max_tokens = settings.max_tokens
        self.batcher = Batcher(detector, settings, metrics)

    async def respond(self, body: Any) -> dict[str, Any]:
        if isinstance(body, list):
            body = {"items": body}
        if isinstance(body, dict) and "items" in body:
            verdicts = await self._many(ManyItems.model_validate(body).items)
            return {KEY: list(map(self._metrics.entry, verdicts))}
        return {KEY: self._metrics.entry(await self._one(CheckItem.model_validate(body)))}

    async def of_answer(self, item: CheckItem) -> Verdict:
        """Never raises, since the client would lose an answer that is already paid for."""
        try:
            return await self._one(item)
        except Exception as error:
            return self._detector.not_checked(item.answer, error)

    def count_tokens(self, item: CheckItem) -> int:
        tokens = self._detector.count_tokens(**dict(item))
        if tokens > self.max_tokens:
            raise InputTooLongError(
                f"The input has {tokens:,} tokens, but this server takes {self.max_tokens:,}. "
                "Nothing was cut: shorten the prompt, or check the answer in parts."
            )
        return tokens

    async def _one(self, item: CheckItem) -> Verdict:
        self.batcher.require_room(1)
        tokens = await asyncio.to_thread(self.count_tokens, item)
        return (await self.batcher.check([(item, tokens)]))[0]

    async def _many(self, items: Sequence[CheckItem]) -> list[Verdict]:
        if len(items) > self._max_items:
            message = f"A request takes at most {self._max_items} items, not {len(items)}."
            raise ApiError(413, "too_many_items", message, "items")
        self.batcher.require_room(len(items))
        counted = await asyncio.to_thread(lambda: list(map(self._count_or_refuse, items)))
        admitted = [(item, n) for item, n in zip(items, counted, strict=True) if isinstance(n, int)]
        checked = iter(await self.batcher.check(admitted))
        return [next(checked) if isinstance(n, int) else n for n in counted]

    def _count_or_refuse(self, item: CheckItem) -> int | Verdict:
        try:
            return self.count_tokens(item)
        except InputError as error:
            return self._detector.not_checked(item.answer, error)
