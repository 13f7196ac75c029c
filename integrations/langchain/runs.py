"""Following model runs through LangChain's callbacks."""

import threading
from collections import OrderedDict
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage
from langchain_core.outputs import ChatGeneration, Generation, LLMResult

from epgs_guard import Verdict

from .calls import ModelCall, ModelPrompt

# LangChain reports no end for a cancelled run, so the oldest open ones are eventually dropped.
MAX_OPEN_RUNS = 10_000


@dataclass
class OpenCall:
    prompt: ModelPrompt
    chunks: list[Any] = field(default_factory=list)
    verdict: Verdict | None = None


class RunFollower(BaseCallbackHandler):
    """Keeps each open run's prompt. Handlers are called from many threads at once."""

    def __init__(self) -> None:
        self._runs: OrderedDict[UUID, OpenCall] = OrderedDict()
        self._lock = threading.Lock()

    def on_chat_model_start(
        self, serialized: Any, messages: list[list[BaseMessage]], *, run_id: UUID, **_: Any
    ) -> None:
        self._open(run_id, messages[0])

    def on_llm_start(self, serialized: Any, prompts: list[str], *, run_id: UUID, **_: Any) -> None:
        self._open(run_id, prompts[0])

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        self._close(run_id)

    def _open(self, run_id: UUID, prompt: ModelPrompt) -> None:
        with self._lock:
            self._runs[run_id] = OpenCall(prompt)
            if len(self._runs) > MAX_OPEN_RUNS:
                self._runs.popitem(last=False)

    def _close(self, run_id: UUID) -> OpenCall:
        """A run that was dropped has no prompt, which its verdict will report."""
        with self._lock:
            return self._runs.pop(run_id, OpenCall(""))


class LastCall(RunFollower):
    """Notes the model call that ended last, within one invocation."""

    run_inline = True
    call: ModelCall | None = None

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **_: Any) -> None:
        self.call = ModelCall(self._close(run_id).prompt, reply_of(response.generations[0][0]))


def reply_of(generation: Generation) -> str | BaseMessage:
    return generation.message if isinstance(generation, ChatGeneration) else generation.text
