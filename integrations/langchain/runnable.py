"""`guard`, which wraps any runnable."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.base import coerce_to_runnable
from langchain_core.runnables.config import ensure_config, merge_configs

from epgs_guard import Verdict
from epgs_guard.generation.actions import Action, Annotate, Attempts, OnFlagged, action_for

from .calls import CallChecker, ModelCall
from .chunks import addable, closing, has_graph_modes, is_whole_message
from .outputs import Withheld, with_verdict
from .trace import Trace

if TYPE_CHECKING:
    from epgs_guard import EPGSDetector


def guard(
    runnable: Any,
    detector: "EPGSDetector",
    *,
    on_flagged: OnFlagged = "annotate",
    tools: Sequence[Any] | None = None,
    template_arguments: Mapping[str, Any] | None = None,
) -> Runnable[Any, Any]:
    """Judge each model reply in the runnable's output, against the prompt that it really had.

    A message gets the verdict in `response_metadata["epgs_guard"]`, and a dict under that key.
    Any other output becomes `{"output": …, "epgs_guard": …}`.
    """
    checker = CallChecker(detector, tools, template_arguments)
    return Guarded(coerce_to_runnable(runnable), checker, action_for(on_flagged))


class Invocation:
    """One run of the guarded runnable. An output that is not streamed is its only chunk."""

    def __init__(self, config: RunnableConfig) -> None:
        self._trace = Trace()
        self._flagged: list[ModelCall] = []
        self.config = merge_configs(ensure_config(config), {"callbacks": [self._trace]})
        self.chunks: list[Any] = []

    def judged(self, checker: CallChecker) -> tuple["Invocation", Verdict]:
        verdicts = {call: checker.one(call) for call in self._trace.calls_in(self.chunks)}
        self._flagged = [call for call, verdict in verdicts.items() if verdict.flagged]
        return self, checker.deciding(list(verdicts.values()))

    @property
    def withheld(self) -> Withheld:
        return Withheld(
            [str(call.reply.text).strip() for call in self._flagged],
            lambda value: any(self._trace.carries(call, value) for call in self._flagged),
        )


class Guarded(Runnable[Any, Any]):
    def __init__(self, inner: Runnable[Any, Any], checker: CallChecker, action: Action) -> None:
        self._inner, self._checker, self._action = inner, checker, action
        # Any other action must see the verdict before any text is out.
        self._is_live = isinstance(action, Annotate)

    @property
    def InputType(self) -> Any:
        return self._inner.InputType

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        def run(_: Any, run_manager: Any, config: RunnableConfig) -> Any:
            attempts = Attempts[Invocation](self._action)
            while attempts.wanted:
                invocation = Invocation(config)
                invocation.chunks.append(self._inner.invoke(input, invocation.config, **kwargs))
                attempts.add(*invocation.judged(self._checker))
            return _output(*attempts.settle())

        return self._call_with_config(run, input, config)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        async def run(_: Any, run_manager: Any, config: RunnableConfig) -> Any:
            attempts = Attempts[Invocation](self._action)
            while attempts.wanted:
                invocation = Invocation(config)
                output = await self._inner.ainvoke(input, invocation.config, **kwargs)
                invocation.chunks.append(output)
                attempts.add(*await asyncio.to_thread(invocation.judged, self._checker))
            return _output(*attempts.settle())

        return await self._acall_with_config(run, input, config)

    def stream(
        self, input: Any, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Iterator[Any]:
        is_graph = has_graph_modes(kwargs)

        def run(_: Iterator[Any], run_manager: Any, config: RunnableConfig) -> Iterator[Any]:
            attempts = Attempts[Invocation](self._action)
            while attempts.wanted:
                invocation = Invocation(config)
                for chunk in self._inner.stream(input, invocation.config, **kwargs):
                    yield from self._at_once(invocation, chunk, is_graph)
                attempts.add(*invocation.judged(self._checker))
            yield from self._at_the_end(*attempts.settle(), is_graph)

        if self._is_live or is_graph:
            yield from self._transform_stream_with_config(iter([input]), run, config)
        else:
            yield self.invoke(input, config, **kwargs)

    async def astream(
        self, input: Any, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[Any]:
        is_graph = has_graph_modes(kwargs)

        async def inputs() -> AsyncIterator[Any]:
            yield input

        async def run(
            _: AsyncIterator[Any], run_manager: Any, config: RunnableConfig
        ) -> AsyncIterator[Any]:
            attempts = Attempts[Invocation](self._action)
            while attempts.wanted:
                invocation = Invocation(config)
                async for chunk in self._inner.astream(input, invocation.config, **kwargs):
                    for passed in self._at_once(invocation, chunk, is_graph):
                        yield passed
                attempts.add(*await asyncio.to_thread(invocation.judged, self._checker))
            for passed in self._at_the_end(*attempts.settle(), is_graph):
                yield passed

        if self._is_live or is_graph:
            async for chunk in self._atransform_stream_with_config(inputs(), run, config):
                yield chunk
        else:
            yield await self.ainvoke(input, config, **kwargs)

    def _at_once(self, invocation: Invocation, chunk: Any, is_graph: bool) -> list[Any]:
        invocation.chunks.append(chunk)
        if not self._is_live or is_whole_message(chunk):
            return []
        return [chunk if is_graph else addable(chunk)]

    def _at_the_end(self, invocation: Invocation, verdict: Verdict, is_graph: bool) -> list[Any]:
        held = [] if self._is_live or verdict.withheld else invocation.chunks
        previous = invocation.chunks[-1] if invocation.chunks else None
        return [*held, closing(previous, verdict, invocation.withheld, is_graph)]


def _output(invocation: Invocation, verdict: Verdict) -> Any:
    return with_verdict(invocation.chunks[0], verdict, invocation.withheld)
