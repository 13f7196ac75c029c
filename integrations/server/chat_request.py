"""The parameters of a chat completion that the local model can honour. Any other is refused."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, model_validator

from .batching import CheckItem
from .errors import ApiError

Stop = Annotated[str, Field(min_length=1, max_length=256)]

# Clients send these unasked, and at these values they ask for nothing.
_IDLE = {
    "frequency_penalty": 0,
    "presence_penalty": 0,
    "logprobs": False,
    "logit_bias": {},
    "response_format": {"type": "text"},
    "tools": [],
    "tool_choice": "none",
    "store": False,
}

# What servers such as vLLM hand to the chat template, besides `chat_template_kwargs`.
_FOR_THE_TEMPLATE = ("documents", "enable_thinking", "reasoning_effort")


def item_of(body: dict[str, Any], answer: object) -> CheckItem:
    """The check of an answer to this request for a chat completion."""
    arguments = {name: body[name] for name in _FOR_THE_TEMPLATE if body.get(name) not in (None, [])}
    given = body.get("chat_template_kwargs") or {}
    return CheckItem(
        prompt=body.get("messages"),
        answer=answer,
        sources=body.get("sources"),
        tools=body.get("tools") or body.get("functions"),
        template_arguments=arguments | given if isinstance(given, dict) else given,
    )


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class StreamOptions(Strict):
    include_usage: bool = False


class ChatRequest(Strict):
    model: str | None = None
    messages: list[dict[str, Any]] = Field(min_length=1)
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    max_tokens: int | None = Field(default=None, ge=1)
    max_completion_tokens: int | None = Field(default=None, ge=1)
    temperature: float | None = Field(default=None, ge=0, le=2)
    top_p: float | None = Field(default=None, gt=0, le=1)
    stop: Stop | Annotated[list[Stop], Field(max_length=4)] = []
    n: Literal[1] = 1
    seed: int | None = None
    user: str | None = None
    chat_template_kwargs: dict[str, Any] = {}
    documents: list[dict[str, Any]] = []
    sources: list[Any] | None = None
    enable_thinking: bool | None = None
    reasoning_effort: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _without_idle(cls, body: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in body.items() if value not in (None, _IDLE.get(key))}

    @property
    def stops(self) -> list[str]:
        return [self.stop] if isinstance(self.stop, str) else self.stop

    def sampling(self) -> dict[str, Any]:
        """Arguments for `generate`. Without any, the model's own defaults hold."""
        if self.temperature is not None and self.temperature < 1e-4:
            return {"do_sample": False}
        if self.seed is not None:
            message = "seed is supported only with temperature 0."
            raise ApiError(400, "unsupported_parameter", message, "seed")
        if self.temperature is None and self.top_p is None:
            return {}
        temperature, top_p = float(self.temperature or 1), float(self.top_p or 1)
        return {"do_sample": True, "temperature": temperature, "top_p": top_p, "top_k": 0}
