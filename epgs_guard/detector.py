"""The facade."""

import asyncio
import os
from collections.abc import AsyncGenerator, Generator, Iterable, Mapping
from typing import Any, Self, overload

import torch

from epgs_guard.checking import check_items, verdict_for
from epgs_guard.errors import EPGSError, InputError, InputTypeError, SettingsError
from epgs_guard.generation.actions import OnFlagged, action_for
from epgs_guard.generation.generating import generate
from epgs_guard.generation.relay import arelay, relay
from epgs_guard.generation.streaming import Stream
from epgs_guard.loading import load
from epgs_guard.planning import Item
from epgs_guard.prompts import PromptLike
from epgs_guard.scorer import Scorer
from epgs_guard.settings import PAPER, Settings
from epgs_guard.verdict import Chunk, Verdict


class EPGSDetector:
    """Says how likely an answer is wrong, by the evidence of one causal language model.

    The model is never changed, and other threads may use it or this detector meanwhile.
    `options` are the fields of `Settings`.
    """

    def __init__(self, model: Any, tokenizer: Any, **options: Any) -> None:
        self._settings = Settings(**options)
        self._scorer = Scorer(model, tokenizer, self._settings)
        self._model, self._tokenizer = model, tokenizer

    @classmethod
    def from_pretrained(
        cls,
        name: str | os.PathLike[str],
        *,
        device: str | torch.device | None = None,
        dtype: str | torch.dtype | None = None,
        trust_remote_code: bool = False,
        model_kwargs: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> Self:
        """Load a model by hub name or folder, on the best device and in its fastest dtype.

        `model_kwargs` go to transformers, for example `revision` or `token`.
        """
        Settings(**options)  # A typo should fail before a download, not after.
        return cls(*load(name, device, dtype, trust_remote_code, model_kwargs), **options)

    @classmethod
    def paper(cls, model: Any, tokenizer: Any, **overrides: Any) -> Self:
        """The paper's setting: raw text, first named entity, σ = 0.1 on the whole prompt."""
        return cls(model, tokenizer, **(PAPER | overrides))

    @property
    def model(self) -> Any:
        return self._model

    @property
    def tokenizer(self) -> Any:
        return self._tokenizer

    @property
    def settings(self) -> Settings:
        return self._settings

    @property
    def engine_path(self) -> str:
        """Which path does the work, "tuned" or "plain". Not every model has the tuned one."""
        return self._scorer.engine.path_name

    @property
    def cached_bytes(self) -> int:
        return self._scorer.engine.cache.size_bytes

    def clear_cache(self) -> None:
        self._scorer.engine.clear_cache()

    def check(self, prompt: PromptLike, answer: str, *, chat: bool | None = None) -> Verdict:
        """Judge one answer. Raises an `EPGSError` if it cannot be checked."""
        (outcome,) = self._scorer.score([Item(prompt, answer, self._chat(chat))])
        if isinstance(outcome, EPGSError):
            raise outcome
        return verdict_for(answer, outcome, self._settings)

    async def acheck(self, prompt: PromptLike, answer: str, *, chat: bool | None = None) -> Verdict:
        """`check`, in a worker thread."""
        return await asyncio.to_thread(self.check, prompt, answer, chat=chat)

    def check_batch(
        self, prompts: Iterable[PromptLike], answers: Iterable[str], *, chat: bool | None = None
    ) -> list[Verdict]:
        """Judge answers in order. One that cannot be checked comes back with kind "error"."""
        prompts, answers = _as_list("prompts", prompts), _as_list("answers", answers)
        if len(prompts) != len(answers):
            raise InputError(
                f"Got {len(prompts)} prompts and {len(answers)} answers. "
                "Pass one prompt for each answer."
            )
        is_chat = self._chat(chat)
        items = [Item(*pair, is_chat) for pair in zip(prompts, answers, strict=True)]
        return check_items(self._scorer, items)

    @overload
    def generate(self, prompt: PromptLike, **arguments: Any) -> Verdict: ...
    @overload
    def generate(self, prompt: list[PromptLike], **arguments: Any) -> list[Verdict]: ...
    def generate(
        self,
        prompt: Any,
        *,
        chat: bool | None = None,
        on_flagged: OnFlagged = "annotate",
        **arguments: Any,
    ) -> Verdict | list[Verdict]:
        """Answer as `model.generate(**arguments)` would, and judge the answer.

        A list of prompts, or `num_return_sequences` above 1, gives a list of verdicts.
        """
        return generate(self._scorer, prompt, self._chat(chat), action_for(on_flagged), arguments)

    def stream(
        self,
        prompt: PromptLike,
        *,
        chat: bool | None = None,
        on_flagged: OnFlagged = "annotate",
        hold_back: bool = False,
        **arguments: Any,
    ) -> Generator[Chunk, None, None]:
        """Text as it comes, a verdict for each sentence, and a last one for the whole answer.

        With `hold_back`, a sentence's text comes only once it has passed. Closing the stream
        stops the generation.
        """
        return relay(self._stream(prompt, chat, on_flagged, hold_back, arguments).run)

    def astream(
        self,
        prompt: PromptLike,
        *,
        chat: bool | None = None,
        on_flagged: OnFlagged = "annotate",
        hold_back: bool = False,
        **arguments: Any,
    ) -> AsyncGenerator[Chunk, None]:
        """`stream`, for an event loop."""
        return arelay(self._stream(prompt, chat, on_flagged, hold_back, arguments).run)

    def _stream(
        self,
        prompt: PromptLike,
        chat: bool | None,
        on_flagged: OnFlagged,
        hold_back: bool,
        arguments: dict[str, Any],
    ) -> Stream:
        action = action_for(on_flagged)
        return Stream(self._scorer, prompt, self._chat(chat), action, hold_back, arguments)

    def _chat(self, chat: object) -> bool:
        if chat is None:
            return self._settings.chat
        if not isinstance(chat, bool):
            raise SettingsError(f"chat= takes True or False, not {chat!r}.")
        return chat


def _as_list(name: str, values: object) -> list[Any]:
    if isinstance(values, str | bytes | Mapping | set) or not isinstance(values, Iterable):
        raise InputTypeError(
            f"{name} must be a list, not {type(values).__name__}. For one answer, use check."
        )
    return list(values)
