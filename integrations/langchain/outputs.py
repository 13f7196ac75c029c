"""Attaching a verdict to whatever a runnable returns, and taking a withheld answer out of it."""

from collections.abc import Callable, Mapping, Sequence
from itertools import dropwhile
from typing import Any, NamedTuple, TypeVar

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from epgs_guard import Verdict
from epgs_guard.extending import KEY

M = TypeVar("M", bound=BaseMessage)


class Withheld(NamedTuple):
    texts: Sequence[str]  # of the flagged replies
    is_in: Callable[[Any], bool]  # whether a value was made from one of them


def as_entry(verdict: Verdict) -> dict[str, Any]:
    """Plain data, which checkpoints and traces can keep."""
    return {KEY: verdict.model_dump(mode="json")}


def annotated(message: M, verdict: Verdict) -> M:
    """A copy, since the message itself may live on in a cache."""
    metadata, update = message.response_metadata, {}
    if verdict.withheld:
        # Providers repeat an answer in many places: parsed, as audio, as its tokens' logprobs.
        answer = verdict.withheld.answer.strip()
        metadata = {key: value for key, value in metadata.items() if _is_safe(value, answer)}
        update = {"content": verdict.answer, "additional_kwargs": {}}
    return message.model_copy(update=update | {"response_metadata": metadata | as_entry(verdict)})


def with_verdict(output: Any, verdict: Verdict, withheld: Withheld) -> Any:
    if isinstance(output, BaseMessage):
        return annotated(output, verdict)
    if verdict.withheld:
        # A dict keeps its shape if the answer is among its values. Other outputs are given up.
        keeps_shape = isinstance(output, Mapping) and _holds_reply(output, withheld)
        output = _without(output, verdict, withheld) if keeps_shape else verdict.answer
    return {**(output if isinstance(output, Mapping) else {"output": output}), **as_entry(verdict)}


def _is_safe(value: Any, answer: str) -> bool:
    """Names, reasons and counts are, and lists are not."""
    if isinstance(value, Mapping):
        return all(not isinstance(item, str) and _is_safe(item, answer) for item in value.values())
    if isinstance(value, str):
        return not answer or answer not in value
    return isinstance(value, int | float | None)


def _holds_reply(value: Any, withheld: Withheld) -> bool:
    if isinstance(value, Mapping | list):
        items = value.values() if isinstance(value, Mapping) else value
        return any(_holds_reply(item, withheld) for item in items)
    text = value.text if isinstance(value, AIMessage) else value
    return isinstance(text, str) and text.strip() in withheld.texts


def _without(value: Any, verdict: Verdict, withheld: Withheld) -> Any:
    """The fallback text stands for a withheld reply, and None for what was made from one."""
    if not _holds_reply(value, withheld):
        is_history = isinstance(value, list) and all(isinstance(m, BaseMessage) for m in value)
        return None if not is_history and withheld.is_in(value) else value
    if isinstance(value, Mapping):
        return {key: _without(item, verdict, withheld) for key, item in value.items()}
    if isinstance(value, list):
        return [
            item
            if isinstance(item, BaseMessage) and not _holds_reply(item, withheld)
            else _without(item, verdict, withheld)
            for item in _without_structured_call(value, withheld)
        ]
    return verdict.answer if isinstance(value, str) else annotated(value, verdict)


def _without_structured_call(history: list[Any], withheld: Withheld) -> list[Any]:
    """An agent may end on a tool call that gives its answer, and on a result that repeats it."""
    *earlier, reply = reversed([*dropwhile(lambda m: isinstance(m, ToolMessage), history[::-1])])
    is_withheld = isinstance(reply, AIMessage) and _holds_reply(reply, withheld)
    if is_withheld and any(withheld.is_in(call["args"]) for call in reply.tool_calls):
        return [*earlier, reply.model_copy(update={"tool_calls": []})]
    return history
