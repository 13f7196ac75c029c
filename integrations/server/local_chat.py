"""Chat completions that the detector's own model writes."""

import asyncio
import time
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from epgs_guard import InputTooLongError
from epgs_guard.extending import KEY

from .chat import Json
from .chat_request import ChatRequest, item_of
from .checks import Checks
from .errors import ApiError
from .metrics import Metrics
from .settings import ServerSettings

if TYPE_CHECKING:
    from epgs_guard import EPGSDetector

# More would only share the same cores, and each holds a cache of its own.
AT_ONCE = 2


class LocalChat:
    def __init__(
        self, detector: "EPGSDetector", checks: Checks, settings: ServerSettings, metrics: Metrics
    ) -> None:
        self._detector, self._checks = detector, checks
        self._settings, self._metrics = settings, metrics
        self._turn = asyncio.Semaphore(AT_ONCE)
        self._started = int(time.time())

    async def models(self) -> Json:
        model = {"id": self._settings.model_name, "object": "model", "created": self._started}
        return {"object": "list", "data": [model | {"owned_by": "epgs-guard"}]}

    async def complete(self, body: Json) -> Json:
        whole = body | {"stream_options": {"include_usage": True}}
        *_, last, usage = [chunk async for chunk in self.stream(whole)]
        message = {"role": "assistant", "content": last[KEY]["answer"]}
        choice = {
            "index": 0,
            "message": message,
            "finish_reason": last["choices"][0]["finish_reason"],
        }
        return usage | {"object": "chat.completion", "choices": [choice], KEY: last[KEY]}

    async def stream(self, body: Json) -> AsyncGenerator[Json, None]:
        request = ChatRequest.model_validate(body)
        self._require_model(request.model)
        asked = item_of(body, answer="")
        prompt_tokens = await asyncio.to_thread(self._checks.count_tokens, asked)
        limit, written = self._limit(request, prompt_tokens), _Written()
        chunks = self._detector.astream(
            asked.prompt,
            sources=asked.sources,
            template_arguments=asked.template_arguments,
            max_new_tokens=limit,
            stopping_criteria=[written],
            stop_strings=request.stops or None,
            **request.sampling(),
        )
        head = {
            "id": f"chatcmpl-{uuid4().hex}",
            "object": "chat.completion.chunk",
            "created": int(time.time()),
            "model": self._settings.model_name,
        }

        def event(delta: Json, reason: str | None = None) -> Json:
            return head | {"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}

        text, sent, verdict = "", 0, None
        async with self._turn, aclosing(chunks):
            yield event({"role": "assistant", "content": ""})
            async for chunk in chunks:
                text, verdict = text + chunk.text, chunk.verdict
                if (safe := _before_stop(text, request.stops, chunk.final)) > sent:
                    yield event({"content": text[sent:safe]})
                    sent = safe
        has_ended = sent < len(text) or written.count < limit or written.last in self._end_ids()
        reason = "stop" if has_ended else "length"
        # The verdict must be on what was delivered, and as a client's own check would have it.
        if verdict is None or sent < len(text) or not (has_ended or verdict.error):
            answer = {"content": text[:sent], "finish_reason": reason}
            verdict = await self._checks.of_answer(item_of(body, answer))
        yield event({}, reason) | {KEY: self._metrics.entry(verdict)}
        if request.stream_options.include_usage:
            usage = {"prompt_tokens": prompt_tokens, "completion_tokens": written.count}
            yield head | {"choices": [], "usage": usage | {"total_tokens": sum(usage.values())}}

    def _require_model(self, name: str | None) -> None:
        ours = self._settings.model_name
        if name not in (None, ours, ours.rpartition("/")[2]):
            raise ApiError(404, "model_not_found", f"This server has only {ours}.", "model")

    def _limit(self, request: ChatRequest, prompt_tokens: int) -> int:
        most = min(self._checks.max_tokens, self._detector.window)
        room = min(most - prompt_tokens, self._settings.max_new_tokens)
        wanted = request.max_completion_tokens or request.max_tokens or max(room, 1)
        if wanted > room:
            raise InputTooLongError(
                f"After this prompt the server can write {room:,} tokens, not {wanted:,}. "
                "Lower max_tokens, or shorten the prompt."
            )
        return wanted

    def _end_ids(self) -> list[int]:
        ids = self._detector.model.generation_config.eos_token_id
        return ids if isinstance(ids, list) else [ids]


class _Written:
    """A stopping criterion that never stops, and counts the tokens on the way."""

    count = 0
    last: int | None = None

    def __call__(self, ids: Any, scores: Any, **_: Any) -> bool:
        self.count, self.last = self.count + 1, int(ids[0, -1])
        return False


def _before_stop(text: str, stops: Sequence[str], is_whole: bool) -> int:
    """How much of the text comes before any stop string, or before what may still become one."""
    ends = [text.index(stop) for stop in stops if stop in text]
    for stop in [] if is_whole else stops:
        ends += [len(text) - size for size in range(1, len(stop)) if text.endswith(stop[:size])]
    return min(ends, default=len(text))
