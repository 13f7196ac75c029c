"""`guard`, which wraps any runnable."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from typing import TYPE_CHECKING, Any

from langchain_core.messages import BaseMessage, BaseMessageChunk
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.base import coerce_to_runnable
from langchain_core.runnables.config import ensure_config, merge_configs

from epgs_guard.generation.actions import Action, Annotate, OnFlagged, action_for

from .attempts import Attempts, verdict_on
from .calls import ModelCall
from .outputs import as_stream_chunk, verdict_chunk, with_verdict
from .runs import LastCall

if TYPE_CHECKING:
    from epgs_guard import EPGSDetector


def guard(
    runnable: Any, detector: "EPGSDetector", *, on_flagged: OnFlagged = "annotate"
) -> Runnable[Any, Any]:
    """Judge the runnable's last model call, against the prompt that this call really saw.

    A message gets the verdict in `response_metadata["epgs_guard"]`, and a dict under that key.
    Any other output becomes `{"output": …, "epgs_guard": …}`.
    """
    return Guarded(coerce_to_runnable(runnable), detector, action_for(on_flagged))


class Guarded(Runnable[Any, Any]):
    def __init__(self, inner: Runnable[Any, Any], detector: "EPGSDetector", action: Action) -> None:
        self._inner, self._detector, self._action = inner, detector, action

    @property
    def InputType(self) -> Any:
        return self._inner.InputType

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        def attempt(config: RunnableConfig) -> tuple[Any, ModelCall | None]:
            config, last = _watched(config)
            return self._inner.invoke(input, config, **kwargs), last.call

        def run(_: Any, run_manager: Any, config: RunnableConfig) -> Any:
            return with_verdict(*self._attempts().run(lambda: attempt(config)))

        return self._call_with_config(run, input, config)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        async def attempt(config: RunnableConfig) -> tuple[Any, ModelCall | None]:
            config, last = _watched(config)
            return await self._inner.ainvoke(input, config, **kwargs), last.call

        async def run(_: Any, run_manager: Any, config: RunnableConfig) -> Any:
            return with_verdict(*await self._attempts().arun(lambda: attempt(config)))

        return await self._acall_with_config(run, input, config)

    def stream(
        self, input: Any, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Iterator[Any]:
        def run(_: Iterator[Any], run_manager: Any, config: RunnableConfig) -> Iterator[Any]:
            config, last = _watched(config)
            chunk = None
            for chunk in self._inner.stream(input, config, **kwargs):
                if not _is_whole_message(chunk):
                    yield as_stream_chunk(chunk)
            yield self._closing(chunk, last)

        if isinstance(self._action, Annotate):
            yield from self._transform_stream_with_config(iter([input]), run, config)
        else:  # The other actions must see the verdict before any text is out.
            yield self.invoke(input, config, **kwargs)

    async def astream(
        self, input: Any, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[Any]:
        async def inputs() -> AsyncIterator[Any]:
            yield input

        async def run(
            _: AsyncIterator[Any], run_manager: Any, config: RunnableConfig
        ) -> AsyncIterator[Any]:
            config, last = _watched(config)
            chunk = None
            async for chunk in self._inner.astream(input, config, **kwargs):
                if not _is_whole_message(chunk):
                    yield as_stream_chunk(chunk)
            yield await asyncio.to_thread(self._closing, chunk, last)

        if isinstance(self._action, Annotate):
            async for chunk in self._atransform_stream_with_config(inputs(), run, config):
                yield chunk
        else:
            yield await self.ainvoke(input, config, **kwargs)

    def _attempts(self) -> Attempts[Any]:
        return Attempts(self._detector, self._action)

    def _closing(self, chunk: Any, last: LastCall) -> Any:
        verdict = verdict_on(self._detector, last.call)
        return (with_verdict if _is_whole_message(chunk) else verdict_chunk)(chunk, verdict)


def _watched(config: RunnableConfig) -> tuple[RunnableConfig, LastCall]:
    last = LastCall()
    return merge_configs(ensure_config(config), {"callbacks": [last]}), last


def _is_whole_message(chunk: Any) -> bool:
    """A model that cannot stream yields one whole message, which no chunk can be added to."""
    return isinstance(chunk, BaseMessage) and not isinstance(chunk, BaseMessageChunk)
