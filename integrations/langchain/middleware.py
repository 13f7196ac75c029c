"""Middleware for agents made by `langchain.agents.create_agent`."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from langchain.agents.middleware import (
    AgentMiddleware,
    ExtendedModelResponse,
    ModelRequest,
    ModelResponse,
)
from langchain_core.messages import AIMessage
from langchain_core.runnables.config import ensure_config, merge_configs, var_child_runnable_config
from langgraph.constants import TAG_NOSTREAM
from langgraph.types import Command

from epgs_guard import Verdict
from epgs_guard.generation.actions import Annotate, Attempts, OnFlagged, action_for

from .calls import CallChecker, ModelCall
from .outputs import annotated

if TYPE_CHECKING:
    from epgs_guard import EPGSDetector

Response = ModelResponse[Any]
Delivered = Response | ExtendedModelResponse[Any]


class EPGSMiddleware(AgentMiddleware[Any, Any, Any]):
    """Judges every reply of the agent's model. List it last, so that it sees the real prompt."""

    def __init__(
        self,
        detector: "EPGSDetector",
        *,
        on_flagged: OnFlagged = "annotate",
        tools: Sequence[Any] | None = None,
        template_arguments: Mapping[str, Any] | None = None,
    ) -> None:
        self._checker = CallChecker(detector, tools, template_arguments)
        self._action = action_for(on_flagged)

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Response]
    ) -> Delivered:
        attempts = Attempts[Response](self._action)
        while attempts.wanted:
            with self._holding_back():
                response = handler(request)
            attempts.add(response, self._verdict(request, response))
        return _delivered(*attempts.settle())

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[Response]],
    ) -> Delivered:
        attempts = Attempts[Response](self._action)
        while attempts.wanted:
            with self._holding_back():
                response = await handler(request)
            attempts.add(response, await asyncio.to_thread(self._verdict, request, response))
        return _delivered(*attempts.settle())

    @contextmanager
    def _holding_back(self) -> Iterator[None]:
        """The agent then streams the reply that is delivered, in place of each attempt's tokens."""
        if isinstance(self._action, Annotate):
            yield
            return
        token = var_child_runnable_config.set(
            merge_configs(ensure_config(), {"tags": [TAG_NOSTREAM]})
        )
        try:
            yield
        finally:
            var_child_runnable_config.reset(token)

    def _verdict(self, request: ModelRequest[Any], response: Response) -> Verdict:
        system = [request.system_message] if request.system_message else []
        parameters = {
            "tools": request.tools,
            "extra_body": getattr(request.model, "extra_body", None),
            **request.model_settings,
        }
        return self._checker.one(
            ModelCall([*system, *request.messages], parameters, reply=response.result[0])
        )


def _delivered(response: Response, verdict: Verdict) -> Delivered:
    reply, *results = response.result
    reply = annotated(reply, verdict)
    if not verdict.withheld:
        return replace(response, result=[reply, *results])
    if not (results and isinstance(reply, AIMessage)):
        return ModelResponse([reply])
    # A structured response also stands in a tool call and its result. Without one, the agent
    # would ask the model again.
    without_calls = reply.model_copy(update={"tool_calls": []})
    return ExtendedModelResponse(ModelResponse([without_calls]), Command(update={"jump_to": "end"}))
