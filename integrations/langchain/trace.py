"""Which model replies of one invocation are in its output, as they were or in a derived form."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import is_dataclass
from functools import cached_property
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

    def on_chain_start(self, serialized: Any, inputs: Any, **more: Any) -> None:
        super().on_chain_start(serialized, inputs, **more)
        self._inputs.append(dict(inputs) if isinstance(inputs, Mapping) else inputs)

    def on_retriever_end(self, documents: Any, **more: Any) -> None:
        super().on_retriever_end(documents, **more)
        self._documents += documents

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **_: Any) -> None:
        self._calls[self._close(run_id).answered(response.generations[0][0])] = len(self._inputs)

    def calls_in(self, chunks: Iterable[Any]) -> list[ModelCall]:
        """The last one always counts, since an output can derive from it in any way."""
        calls = list(self._calls)
        values = _joined(chunks) if len(calls) > 1 else []
        return [
            call
            for number, call in enumerate(calls, 1)
            if number == len(calls) or self._any_carries(call, values, rivals=calls[number:])
        ]

    def carries(self, call: ModelCall, value: Any) -> bool:
        return self._any_carries(call, [[text for _, text in _texts(value, ("",))]], rivals=[])

    def _any_carries(
        self, call: ModelCall, values: Sequence[list[str]], rivals: Sequence[ModelCall]
    ) -> bool:
        """Whether a value holds the reply, or is mostly made of its words, as a parsed one is.

        Words that one of the `rivals` explains as well are its own, as a revision's are.
        """
        reply = _reply(call)
        if not _words(reply):
            return False
        if any(reply in map(str.strip, texts) for texts in values):
            return True
        earlier = self._calls[call]
        # A grader's "yes" is not in the output just because the answer begins with that word.
        others = [text for text in map(_reply, self._calls) if text not in reply]
        for texts in values:
            fresh = "\n".join(t for t in texts if self._first_seen.get(t, earlier) >= earlier)
            for other in others:
                fresh = fresh.replace(other, "")
            words = _words(fresh)
            own, *of_rivals = (_count_said(words, one) for one in (call, *rivals))
            is_made_of_it = 2 * own >= len(words) and own > max(of_rivals, default=0)
            if is_made_of_it or _phrase(reply) in _phrase(fresh):
                return True
        return False

    @cached_property
    def _first_seen(self) -> dict[str, int]:
        """For each text, the first input that held it, once the invocation is over."""
        first = {text: -1 for document in self._documents for _, text in _texts(document, ("",))}
        for number, value in enumerate(self._inputs):
            for _, text in _texts(value, ("",)):
                first.setdefault(text, number)
        return first


def _reply(call: ModelCall) -> str:
    return str(call.reply.text).strip()


def _count_said(words: Iterable[str], call: ModelCall) -> int:
    said = set(_words(_reply(call)))
    return sum(word in said for word in words)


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
