"""Which model replies of one invocation are in its output, as they were or in a derived form."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import is_dataclass
from typing import Any
from uuid import UUID

from langchain_core.messages import BaseMessage
from langchain_core.outputs import LLMResult
from pydantic import BaseModel

from epgs_guard.extending import KEY

from .calls import ModelCall
from .runs import RunFollower

MAX_DEPTH = 16


class Trace(RunFollower):
    """Notes each model call, and the values that were there before it and so are not its own."""

    run_inline = True

    def __init__(self) -> None:
        super().__init__()
        self._inputs: list[Any] = []
        self._documents: list[Any] = []
        self._calls: dict[ModelCall, int] = {}  # with the number of inputs before each ended

    def on_chain_start(self, serialized: Any, inputs: Any, **_: Any) -> None:
        self._inputs.append(dict(inputs) if isinstance(inputs, Mapping) else inputs)

    def on_retriever_end(self, documents: Any, **_: Any) -> None:
        self._documents += documents

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **_: Any) -> None:
        self._calls[self._close(run_id).answered(response.generations[0][0])] = len(self._inputs)

    def calls_in(self, chunks: Iterable[Any]) -> list[ModelCall]:
        """The last one always counts, since an output can derive from it in any way."""
        calls = list(self._calls)
        values = _joined(chunks) if len(calls) > 1 else []
        return [call for call in calls if call is calls[-1] or self._any_carries(call, values)]

    def carries(self, call: ModelCall, value: Any) -> bool:
        return self._any_carries(call, [[text for _, text in _texts(value, ("",))]])

    def _any_carries(self, call: ModelCall, values: Iterable[list[str]]) -> bool:
        """Whether a value holds the reply, or is mostly made of its words, as a parsed one is."""
        reply = str(call.reply.text).strip()
        phrase, said = _phrase(reply), set(_words(reply))
        before = (*self._inputs[: self._calls[call]], *self._documents)
        known = {text for value in before for _, text in _texts(value, ("",))}
        # A grader's "yes" is not in the output just because the answer begins with that word.
        longer = [t for c in self._calls if len(t := str(c.reply.text).strip()) > len(reply)]
        for texts in values if said else ():
            if reply in map(str.strip, texts):
                return True
            fresh = "\n".join(text for text in texts if text not in known)
            for other in longer:
                fresh = fresh.replace(other, "")
            words = _words(fresh)
            if phrase in _phrase(fresh) or 2 * sum(w in said for w in words) >= len(words) > 0:
                return True
        return False


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())


def _phrase(text: str) -> str:
    return f" {' '.join(_words(text))} "


def _joined(chunks: Iterable[Any]) -> list[list[str]]:
    """The texts of each of an output's values, put together again if it was streamed."""
    pieces: defaultdict[tuple[Hashable, ...], list[str]] = defaultdict(list)
    for chunk in chunks:
        for path, text in _texts(chunk, ()):
            pieces[path].append(text)
    values: defaultdict[Hashable, list[str]] = defaultdict(list)
    for path, own in pieces.items():
        # A parser streams ever longer versions of a value, and a model streams its pieces.
        values[path[:1]] += (
            {"".join(own), own[-1]} if own[-1].startswith(own[0]) else ["".join(own)]
        )
    return list(values.values())


def _texts(value: Any, path: tuple[Hashable, ...]) -> Iterator[tuple[tuple[Hashable, ...], str]]:
    """With where each stands. Nested keys count, since a parser takes those from a reply too."""
    if isinstance(value, BaseMessage):
        yield (*path, value.id), str(value.text)
    elif isinstance(value, str | int | float):
        yield path, str(value)
    elif len(path) > MAX_DEPTH:
        return
    elif isinstance(value, list | tuple | set):
        for index, item in enumerate(value):
            yield from _texts(item, (*path, index))
    elif isinstance(value, Mapping | BaseModel) or is_dataclass(value):
        fields = value if isinstance(value, Mapping) else getattr(value, "__dict__", {})
        for key, item in fields.items():
            if key != KEY:
                yield from _texts(key, (*path, key, "key")) if path else ()
                yield from _texts(item, (*path, key))
