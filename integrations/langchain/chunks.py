"""A verdict in the form of a stream's other chunks."""

from collections.abc import Callable, Mapping
from typing import Any

from langchain_core.messages import AIMessageChunk, BaseMessage, BaseMessageChunk
from langchain_core.runnables import AddableDict

from epgs_guard import Verdict
from epgs_guard.extending import KEY

from .outputs import Withheld, as_entry, with_verdict


def has_graph_modes(options: Mapping[str, Any]) -> bool:
    """Whether a graph is to stream something else than its state, which callers then unpack."""
    return options.get("stream_mode") not in (None, "values") or bool(options.get("subgraphs"))


def is_whole_message(chunk: Any) -> bool:
    """A model that cannot stream yields one whole message, which no chunk can be added to."""
    return isinstance(chunk, BaseMessage) and not isinstance(chunk, BaseMessageChunk)


def addable(chunk: Any) -> Any:
    """The chunk in a form that adds up with the closing one. Two verdicts would not."""
    if isinstance(chunk, BaseMessage):
        metadata = {key: value for key, value in chunk.response_metadata.items() if key != KEY}
        return chunk.model_copy(update={"response_metadata": metadata})
    if isinstance(chunk, Mapping):
        return AddableDict({key: value for key, value in chunk.items() if key != KEY})
    return AddableDict(output=chunk)


def closing(previous: Any, verdict: Verdict, withheld: Withheld, is_graph: bool) -> Any:
    """The chunk with the verdict. For a withheld answer it is the only one, and has the text."""

    def make(payload: Any) -> Any:
        if is_whole_message(payload) and not is_graph:
            return with_verdict(payload, verdict, withheld)
        if isinstance(payload, BaseMessage):
            text = verdict.answer if verdict.withheld else ""
            return AIMessageChunk(content=text, id=payload.id, response_metadata=as_entry(verdict))
        if verdict.withheld:
            return with_verdict(payload, verdict, withheld)
        return AddableDict(as_entry(verdict))

    return _in_envelope(previous, make) if is_graph else make(previous)


def _in_envelope(chunk: Any, make: Callable[[Any], Any]) -> Any:
    """A graph pairs a message with its metadata, and puts a namespace or a mode in front."""
    if isinstance(chunk, tuple) and chunk:
        if isinstance(chunk[0], BaseMessage):
            return (make(chunk[0]), *chunk[1:])
        return (*chunk[:-1], _in_envelope(chunk[-1], make))
    if isinstance(chunk, Mapping) and {"type", "ns", "data"} <= chunk.keys():
        return {**chunk, "data": _in_envelope(chunk["data"], make)}
    return make(chunk)
