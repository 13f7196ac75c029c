"""Middleware for agents made by `langchain.agents.create_agent`."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse

from epgs_guard import Verdict
from epgs_guard.generation.actions import OnFlagged, action_for

from .attempts import Attempts
from .calls import ModelCall, annotated

if TYPE_CHECKING:
    from epgs_guard import EPGSDetector

Response = ModelResponse[Any]


class EPGSMiddleware(AgentMiddleware[Any, Any, Any]):
    """Judges every reply of the agent's model. List it last, so that it sees the real prompt."""

    def __init__(self, detector: "EPGSDetector", *, on_flagged: OnFlagged = "annotate") -> None:
        self._detector, self._action = detector, action_for(on_flagged)

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Response]
    ) -> Response:
        return _annotated(*self._attempts().run(lambda: _attempt(request, handler(request))))

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[Response]],
    ) -> Response:
        async def attempt() -> tuple[Response, ModelCall]:
            return _attempt(request, await handler(request))

        return _annotated(*await self._attempts().arun(attempt))

    def _attempts(self) -> Attempts[Response]:
        return Attempts(self._detector, self._action)


def _attempt(request: ModelRequest[Any], response: Response) -> tuple[Response, ModelCall]:
    system = [request.system_message] if request.system_message else []
    return response, ModelCall([*system, *request.messages], response.result[0])


def _annotated(response: Response, verdict: Verdict) -> Response:
    reply, *tool_messages = response.result
    return replace(
        response,
        result=[annotated(reply, verdict), *tool_messages],
        # It was parsed from the withheld answer.
        structured_response=None if verdict.withheld else response.structured_response,
    )
