"""An answer as users pass it: text, an assistant message, or a completion's choice."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from epgs_guard.errors import InputError, InputTypeError
from epgs_guard.inputs.messages import as_data, is_message, read_message
from epgs_guard.verdict import Unscored

AnswerLike = str | Mapping[str, Any] | Any  # or one of the `openai` client's objects


class Reply(NamedTuple):
    text: str
    reasoning: str = ""  # what came apart from the text
    is_cut_off: bool = False  # by a limit on tokens
    unscored: Unscored | None = None  # set if the message's form alone says so


def read_reply(answer: object) -> Reply:
    if isinstance(answer, str):
        return Reply(answer)
    if not isinstance(outer := as_data(answer), Mapping):
        raise InputTypeError(
            f"The answer must be a string, not {type(answer).__name__}. "
            "An assistant message in OpenAI's form will do too."
        )
    inner = as_data(outer.get("message", outer))
    given = (
        {**inner, "role": inner.get("role") or "assistant"} if isinstance(inner, Mapping) else {}
    )
    if not is_message(given) or given["role"] != "assistant":
        raise InputTypeError(
            'A message as the answer must be like {"role": "assistant", "content": "…"}.'
        )
    # A reply's parts may split a sentence, as they do around a citation.
    message = read_message(given, "The answer", joint="")[-1]
    text = message["content"]
    if not text.strip() and "refusal" in message:
        return Reply(str(message["refusal"]), unscored="abstained")
    if not text.strip() and "tool_calls" in message:
        return Reply(text, unscored="no_claims")
    return Reply(text, message.get("reasoning", ""), outer.get("finish_reason") == "length")


def text_of(answer: object) -> str:
    """For the verdict on an answer that could not be checked."""
    try:
        return read_reply(answer).text
    except InputError:
        return ""
