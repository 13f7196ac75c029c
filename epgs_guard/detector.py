"""The facade."""

import asyncio
import os
from collections.abc import AsyncGenerator, Generator, Iterable, Mapping
from typing import Any, Self, overload

import torch

from epgs_guard.calibration.calibrating import Goal
from epgs_guard.calibration.from_examples import calibrate
from epgs_guard.engine.loading import load
from epgs_guard.errors import InputError, InputTypeError, SettingsError
from epgs_guard.generation.actions import OnFlagged, action_for
from epgs_guard.generation.generating import generate
from epgs_guard.generation.relay import arelay, relay
from epgs_guard.generation.streaming import Stream
from epgs_guard.inputs.items import Item
from epgs_guard.inputs.prompts import PromptLike
from epgs_guard.pipeline.checking import Checker
from epgs_guard.pipeline.measuring import Measurer
from epgs_guard.risk.calibration import Calibration
from epgs_guard.settings import PAPER, Settings
from epgs_guard.verdict import Chunk, Score, Verdict

CalibrationLike = Calibration | str | os.PathLike[str] | None


class EPGSDetector:
    """Says how likely an answer is wrong, by the evidence of one causal language model.

    The model is never changed, and other threads may use it or this detector meanwhile.
    `calibration` is one that `calibrate` made, or its file. `options` are the fields of `Settings`.
    """

    def __init__(
        self, model: Any, tokenizer: Any, *, calibration: CalibrationLike = None, **options: Any
    ) -> None:
        self._settings = Settings(**options)
        self._measurer = Measurer(model, tokenizer, self._settings)
        self._checker = Checker(self._measurer, _calibration(calibration))
        self._model, self._tokenizer = model, tokenizer
        self._default_score: Score = "risk"

    @classmethod
    def from_pretrained(
        cls,
        name: str | os.PathLike[str],
        *,
        device: str | torch.device | None = None,
        dtype: str | torch.dtype | None = None,
        trust_remote_code: bool = False,
        model_kwargs: Mapping[str, Any] | None = None,
        calibration: CalibrationLike = None,
        **options: Any,
    ) -> Self:
        """Load a model by hub name or folder, on the best device and in its fastest dtype.

        `model_kwargs` go to transformers, for example `revision` or `token`.
        """
        Settings(**options)  # A typo should fail before a download, not after.
        calibration = _calibration(calibration)
        loaded = load(name, device, dtype, trust_remote_code, model_kwargs)
        return cls(*loaded, calibration=calibration, **options)

    @classmethod
    def paper(cls, model: Any, tokenizer: Any, **overrides: Any) -> Self:
        """The paper's setting: raw text, first named entity, σ = 0.1 on the whole prompt."""
        detector = cls(model, tokenizer, **(PAPER | overrides))
        detector._default_score = "epgs"
        return detector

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
    def calibration(self) -> Calibration:
        """The one in force: the user's own, or else a shipped or the generic one."""
        return self._checker.calibration()

    @property
    def window(self) -> int:
        """How many tokens prompt and answer may have together."""
        return self._measurer.engine.window

    @property
    def engine_path(self) -> str:
        """Which path does the work, "tuned" or "plain". Not every model has the tuned one."""
        return self._measurer.engine.path_name

    @property
    def cached_bytes(self) -> int:
        return self._measurer.engine.cache.size_bytes

    def clear_cache(self) -> None:
        self._measurer.engine.clear_cache()

    def count_tokens(
        self, prompt: PromptLike, answer: str = "", *, chat: bool | None = None
    ) -> int:
        """Without running the model. Raises as `check` would for a bad or too long input."""
        encoder = self._measurer.encoder
        rendered = encoder.render(encoder.read(prompt, self._chat(chat)))
        encoder.refuse_oversized(answer)
        return len(encoder.encode(rendered, answer).ids)

    def not_checked(self, answer: object, error: Exception) -> Verdict:
        """The verdict for an answer that `error` kept from being checked, under `on_error`."""
        return self._checker.not_checked(answer, error)

    def check(self, prompt: PromptLike, answer: str, *, chat: bool | None = None) -> Verdict:
        """Judge one answer. Raises an `EPGSError` if it cannot be checked."""
        return self._checker.check(Item(prompt, answer, self._chat(chat)))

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
        return self._checker.check_all(items)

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
        return generate(self._checker, prompt, self._chat(chat), action_for(on_flagged), arguments)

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

    def calibrate(
        self,
        examples: Iterable[Mapping[str, Any]],
        max_false_alarms: float = 0.1,
        *,
        score: Score | None = None,
        base_rate: float | None = None,
        name: str = "user",
        chat: bool | None = None,
        progress: bool = True,
        **arguments: Any,
    ) -> Calibration:
        """Fit to examples of your own traffic, and use the result from now on.

        An example is `{prompt, answer, correct}`, or `{prompt, answers}` with reference answers.
        For those the model answers, with `arguments` as for `generate`.
        """
        score = self._default_score if score is None else score
        goal = Goal(max_false_alarms=max_false_alarms, score=score, base_rate=base_rate, name=name)
        return calibrate(self._checker, examples, goal, self._chat(chat), progress, arguments)

    def _stream(
        self,
        prompt: PromptLike,
        chat: bool | None,
        on_flagged: OnFlagged,
        hold_back: bool,
        arguments: dict[str, Any],
    ) -> Stream:
        action = action_for(on_flagged)
        return Stream(self._checker, prompt, self._chat(chat), action, hold_back, arguments)

    def _chat(self, chat: object) -> bool:
        if chat is None:
            return self._settings.chat
        if not isinstance(chat, bool):
            raise SettingsError(f"chat= takes True or False, not {chat!r}.")
        return chat


def _calibration(given: object) -> Calibration | None:
    if isinstance(given, str | os.PathLike):
        return Calibration.load(given)
    if not isinstance(given, Calibration | None):
        raise SettingsError(f"calibration= takes a Calibration or a path, not {given!r}.")
    return given


def _as_list(name: str, values: object) -> list[Any]:
    if isinstance(values, str | bytes | Mapping | set) or not isinstance(values, Iterable):
        raise InputTypeError(
            f"{name} must be a list, not {type(values).__name__}. For one answer, use check."
        )
    return list(values)
