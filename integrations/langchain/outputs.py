"""Attaching a verdict to whatever a runnable returns."""

from collections.abc import Mapping
from typing import Any

from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.runnables import AddableDict

from epgs_guard import Verdict
from epgs_guard.extending import KEY

from .calls import annotated, as_entry, text_of


def with_verdict(output: Any, verdict: Verdict) -> Any:
    if isinstance(output, BaseMessage):
        return annotated(output, verdict)
    if verdict.withheld:
        output = _with_fallback(output, verdict.withheld.answer.strip(), verdict)
    return {**(output if isinstance(output, Mapping) else {"output": output}), **as_entry(verdict)}


def as_stream_chunk(chunk: Any) -> Any:
    """The chunk in a form that adds up with `verdict_chunk`. Two verdicts would not."""
    if isinstance(chunk, BaseMessage):
        metadata = {key: value for key, value in chunk.response_metadata.items() if key != KEY}
        return chunk.model_copy(update={"response_metadata": metadata})
    if isinstance(chunk, Mapping):
        return AddableDict({key: value for key, value in chunk.items() if key != KEY})
    return AddableDict(output=chunk)


def verdict_chunk(previous: Any, verdict: Verdict) -> Any:
    if isinstance(previous, BaseMessage):
        return AIMessageChunk(content="", id=previous.id, response_metadata=as_entry(verdict))
    return AddableDict(as_entry(verdict))


def _with_fallback(output: Any, answer: str, verdict: Verdict) -> Any:
    """A dict keeps its shape if the answer is one of its values. Other outputs are given up."""

    def is_answer(value: Any) -> bool:
        return isinstance(value, str | AIMessage) and text_of(value).strip() == answer

    def replaced(value: Any) -> Any:
        if isinstance(value, list) and value and is_answer(value[-1]):  # An agent's messages.
            return [*value[:-1], replaced(value[-1])]
        if not is_answer(value):
            return value
        return verdict.answer if isinstance(value, str) else annotated(value, verdict)

    if isinstance(output, Mapping):
        changed = {key: replaced(value) for key, value in output.items()}
        if any(changed[key] is not value for key, value in output.items()):
            return changed
    return verdict.answer
