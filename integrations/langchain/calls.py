"""A LangChain model call → a verdict."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    ChatMessage,
    HumanMessage,
    SystemMessage,
)
from langchain_core.utils.function_calling import convert_to_openai_tool

from epgs_guard import CheckError, Verdict

if TYPE_CHECKING:
    from epgs_guard import EPGSDetector

_ROLES = {AIMessage: "assistant", HumanMessage: "user", SystemMessage: "system"}
_BESIDE_THE_CONTENT = ("reasoning_content", "reasoning", "refusal", "function_call")
# How providers say that a reply ran out of tokens.
_ENDINGS = ("finish_reason", "done_reason", "stop_reason", "stopReason", "incomplete_details")
_OUT_OF_TOKENS = ("length", "max_tokens", "MAX_TOKENS", {"reason": "max_output_tokens"})


@dataclass(eq=False)
class ModelCall:
    prompt: str | Sequence[BaseMessage]  # a plain LLM's text, or a chat model's messages
    parameters: Mapping[str, Any] = field(default_factory=dict)  # such as the bound tools
    documents: Sequence[str] = ()  # what retrievers had returned in the same run
    reply: BaseMessage = field(default_factory=lambda: AIMessage(""))


@dataclass(frozen=True)
class CallChecker:
    """`tools` stand in where a call has none bound, and `template_arguments` add to a call's."""

    detector: "EPGSDetector"
    tools: Sequence[Any] | None
    template_arguments: Mapping[str, Any] | None

    def one(self, call: ModelCall) -> Verdict:
        """Never raises: LangChain would swallow the error, and the reply would look checked."""
        try:
            return self._check(call)
        except Exception as error:
            return self.detector.not_checked(str(call.reply.text), error)

    def deciding(self, verdicts: Sequence[Verdict]) -> Verdict:
        """The verdict on an output that holds all of these replies."""
        if not verdicts:
            cause = "No model call was seen. Pass the run's config on to the model that answers."
            return self.detector.not_checked("", CheckError(cause))
        worst = max(reversed(verdicts), key=lambda v: (v.flagged, v.kind == "error", v.risk or 0))
        return worst.model_copy(update={"others": tuple(v for v in verdicts if v is not worst)})

    def _check(self, call: ModelCall) -> Verdict:
        reply = _as_message(call.reply)
        if any(call.reply.response_metadata.get(key) in _OUT_OF_TOKENS for key in _ENDINGS):
            reply["finish_reason"] = "length"
        if isinstance(reply["content"], str):
            reply["content"] = reply["content"].removeprefix(self._echo_of(call.prompt))
        if isinstance(call.prompt, str):
            return self.detector.check(call.prompt, reply, sources=_sources(call), chat=False)
        sent = call.parameters.get("extra_body") or {}
        return self.detector.check(
            list(map(_as_message, call.prompt)),
            reply,
            sources=_sources(call),
            tools=list(map(_schema, call.parameters.get("tools") or self.tools or ())),
            template_arguments={
                **(sent.get("chat_template_kwargs") or {}),
                **(self.template_arguments or {}),
            },
        )

    def _echo_of(self, prompt: str | Sequence[BaseMessage]) -> str:
        """A Hugging Face pipeline repeats its prompt before its answer, unless told not to."""
        if isinstance(prompt, str):
            return prompt
        messages = [{"role": _role(message), "content": str(message.text)} for message in prompt]
        with suppress(Exception):  # Then no pipeline has rendered them either.
            render = self.detector.tokenizer.apply_chat_template
            return str(render(messages, tokenize=False, add_generation_prompt=True))
        return ""


def _sources(call: ModelCall) -> list[str] | None:
    """The documents, then what other tools returned. Without any, the prompt's passages serve."""
    if not any(map(str.strip, call.documents)):
        return None
    messages = () if isinstance(call.prompt, str) else call.prompt
    results = [str(message.text) for message in messages if _role(message) == "tool"]
    others = [text for text in results if not any(own in text for own in call.documents if own)]
    return [*call.documents, *others]


def _role(message: BaseMessage) -> str:
    if isinstance(message, ChatMessage):
        return message.role
    return next((role for kind, role in _ROLES.items() if isinstance(message, kind)), "tool")


def _as_message(message: BaseMessage) -> dict[str, Any]:
    """The detector reads LangChain's standard blocks itself."""
    read: dict[str, Any] = {"role": _role(message), "content": message.content}
    if isinstance(message, AIMessage):
        read |= {key: message.additional_kwargs.get(key) for key in _BESIDE_THE_CONTENT}
        read["tool_calls"] = [*message.tool_calls, *message.invalid_tool_calls]
        if not isinstance(message.content, str):
            read["content"] = message.content_blocks
    return read | {"name": message.name, "tool_call_id": getattr(message, "tool_call_id", None)}


def _schema(tool: Any) -> Any:
    """Some providers bind objects of their own, which the detector reads as they are."""
    with suppress(ValueError):
        return tool if isinstance(tool, Mapping) else convert_to_openai_tool(tool)
    return tool
