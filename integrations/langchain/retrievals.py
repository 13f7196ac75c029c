"""Following the documents that retrievers return within one invocation."""

import threading
from collections import OrderedDict
from typing import Any, NamedTuple
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler

# LangChain reports no end for a cancelled run, so the oldest open ones are eventually dropped.
MAX_OPEN_RUNS = 10_000


class _Step(NamedTuple):
    seen: list[str]  # one list for all steps of an invocation
    returned_to: list[str]


class RetrievalFollower(BaseCallbackHandler):
    def __init__(self) -> None:
        self._steps: OrderedDict[UUID, _Step] = OrderedDict()
        self._lock = threading.Lock()

    def on_chain_start(self, serialized: Any, inputs: Any, **run: Any) -> None:
        self._enter(is_retriever=False, **run)

    def on_tool_start(self, serialized: Any, input_str: str, **run: Any) -> None:
        self._enter(is_retriever=False, **run)

    def on_retriever_start(self, serialized: Any, query: str, **run: Any) -> None:
        self._enter(is_retriever=True, **run)

    def on_retriever_end(self, documents: Any, **run: Any) -> None:
        with self._lock:
            if step := self._steps.pop(run["run_id"], None):
                step.returned_to.extend(getattr(one, "page_content", "") for one in documents)

    def _leave(self, _: Any, /, **run: Any) -> None:
        with self._lock:
            self._steps.pop(run["run_id"], None)

    def _enter(self, is_retriever: bool, run_id: UUID, parent_run_id: Any = None, **_: Any) -> None:
        with self._lock:
            shared = parent.seen if (parent := self._steps.get(parent_run_id)) else []
            # What a retriever got from other retrievers, and then left out, is no source.
            self._steps[run_id] = _Step([] if is_retriever else shared, shared)
            if len(self._steps) > MAX_OPEN_RUNS:
                self._steps.popitem(last=False)

    def _retrieved(self, parent_run_id: Any = None, **_: Any) -> list[str]:
        with self._lock:
            return list(parent.seen) if (parent := self._steps.get(parent_run_id)) else []

    on_chain_end = on_chain_error = on_tool_end = on_tool_error = _leave  # type: ignore[assignment]
    on_retriever_error = _leave  # type: ignore[assignment]
