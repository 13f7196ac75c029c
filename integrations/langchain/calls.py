"""A LangChain model call → a verdict, and a verdict → a message's metadata."""

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from jinja2 import TemplateError
from langchain_core.messages import BaseMessage, convert_to_openai_messages

from epgs_guard import Verdict
from epgs_guard.extending import KEY

if TYPE_CHECKING:
    from epgs_guard import EPGSDetector

M = TypeVar("M", bound=BaseMessage)

# A plain LLM's text, or a chat model's messages.
ModelPrompt = str | Sequence[BaseMessage]


class ModelCall(NamedTuple):
    prompt: ModelPrompt
    reply: str | BaseMessage


def judge(detector: "EPGSDetector", call: ModelCall) -> Verdict:
    """Never raises: LangChain would swallow the error, and the reply would look checked."""
    answer = text_of(call.reply)
    if not answer.strip() and getattr(call.reply, "tool_calls", None):
        return Verdict.unscored(answer)
    try:
        if isinstance(call.prompt, str):
            return detector.check(call.prompt, answer.removeprefix(call.prompt), chat=False)
        messages = convert_to_openai_messages(call.prompt)
        return detector.check(messages, _without_echo(detector, messages, answer))
    except Exception as error:
        return detector.not_checked(answer, error)


def text_of(reply: str | BaseMessage) -> str:
    return reply if isinstance(reply, str) else str(reply.text)


def as_entry(verdict: Verdict) -> dict[str, Any]:
    """Plain data, which checkpoints and traces can keep."""
    return {KEY: verdict.model_dump(mode="json")}


def annotated(message: M, verdict: Verdict) -> M:
    """A copy, since the message itself may live on in a cache."""
    update: dict[str, Any] = {"response_metadata": message.response_metadata | as_entry(verdict)}
    if verdict.withheld:
        update["content"] = verdict.answer
    return message.model_copy(update=update)


def _without_echo(detector: "EPGSDetector", messages: list[dict[str, Any]], answer: str) -> str:
    """A Hugging Face pipeline repeats the rendered prompt before its answer, unless told not to."""
    with suppress(TemplateError, TypeError, ValueError):  # `check` reports a bad prompt.
        return answer.removeprefix(
            detector.tokenizer.apply_chat_template(
                messages, tokenize=False, add_generation_prompt=True
            )
        )
    return answer
