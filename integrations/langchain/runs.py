"""Following model runs through LangChain's callbacks."""

from collections import OrderedDict
from dataclasses import dataclass, field, replace
from typing import Any
from uuid import UUID

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, Generation

from epgs_guard import Verdict

from .calls import ModelCall
from .retrievals import MAX_OPEN_RUNS, RetrievalFollower


@dataclass
class OpenCall:
    asked: ModelCall
    chunks: list[Any] = field(default_factory=list)
    verdict: Verdict | None = None

    def answered(self, generation: Generation) -> ModelCall:
        if isinstance(generation, ChatGeneration):
            return replace(self.asked, reply=generation.message)
        metadata = generation.generation_info or {}
        return replace(self.asked, reply=AIMessage(generation.text, response_metadata=metadata))


class RunFollower(RetrievalFollower):
    """Keeps each open run's prompt. Handlers are called from many threads at once."""

    def __init__(self) -> None:
        super().__init__()
        self._runs: OrderedDict[UUID, OpenCall] = OrderedDict()

    def on_chat_model_start(
        self, serialized: Any, messages: list[list[BaseMessage]], *, run_id: UUID, **more: Any
    ) -> None:
        parameters = more.get("invocation_params") or {}
        self._open(run_id, ModelCall(messages[0], parameters, self._retrieved(**more)))

    def on_llm_start(
        self, serialized: Any, prompts: list[str], *, run_id: UUID, **more: Any
    ) -> None:
        self._open(run_id, ModelCall(prompts[0], documents=self._retrieved(**more)))

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        self._close(run_id)

    def _open(self, run_id: UUID, asked: ModelCall) -> None:
        with self._lock:
            self._runs[run_id] = OpenCall(asked)
            if len(self._runs) > MAX_OPEN_RUNS:
                self._runs.popitem(last=False)

    def _close(self, run_id: UUID) -> OpenCall:
        """A run that was dropped has no prompt, which its verdict will report."""
        with self._lock:
            return self._runs.pop(run_id, OpenCall(ModelCall("")))
