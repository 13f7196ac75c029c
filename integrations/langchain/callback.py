"""The callback, which annotates a model's responses in passing."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any
from uuid import UUID

from langchain_core.messages.ai import add_ai_message_chunks
from langchain_core.outputs import ChatGeneration, LLMResult

from epgs_guard import Fallback, Regenerate, Verdict
from epgs_guard.generation.actions import OnFlagged, action_for, refuse

from .calls import CallChecker, ModelCall
from .outputs import annotated, as_entry
from .runs import RunFollower

if TYPE_CHECKING:
    from epgs_guard import EPGSDetector


class EPGSCallback(RunFollower):
    """Puts the verdict in `response_metadata["epgs_guard"]`; in a stream, on the last chunk.

    A plain LLM returns a bare string, so its verdict is in the generation's `generation_info`.
    `on_verdict` is called with every verdict, of either kind of model.
    """

    raise_error = True

    def __init__(
        self,
        detector: "EPGSDetector",
        *,
        on_flagged: OnFlagged = "annotate",
        on_verdict: Callable[[Verdict], object] = lambda _: None,
        tools: Sequence[Any] | None = None,
        template_arguments: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__()
        self._checker, self._on_verdict = (
            CallChecker(detector, tools, template_arguments),
            on_verdict,
        )
        self._action = action_for(on_flagged)
        refuse(self._action, (Fallback, Regenerate), "a callback only watches. Use guard().")

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, run_id: UUID, **_: Any) -> None:
        run, message = self._runs.get(run_id), getattr(chunk, "message", None)
        if run is None or message is None or run.verdict:
            return
        run.chunks.append(message)
        if getattr(message, "chunk_position", None) == "last":
            run.verdict = self._settle(replace(run.asked, reply=add_ai_message_chunks(*run.chunks)))
            # In place, because this very object is about to be yielded.
            message.response_metadata = message.response_metadata | as_entry(run.verdict)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **_: Any) -> None:
        run = self._close(run_id)
        for generation in response.generations[0]:
            verdict = run.verdict or self._settle(run.answered(generation))
            if isinstance(generation, ChatGeneration):
                generation.message = annotated(generation.message, verdict)
            else:
                generation.generation_info = (generation.generation_info or {}) | as_entry(verdict)

    def _settle(self, call: ModelCall) -> Verdict:
        verdict = self._checker.one(call)
        self._on_verdict(verdict)
        return self._action.settle([verdict])
