"""The facade."""

import asyncio
import os
from collections.abc import AsyncGenerator, Generator, Iterable, Mapping, Sequence
from typing import Any, Self, overload

import torch

from epgs_guard.calibration.calibrating import Goal
from epgs_guard.calibration.from_examples import calibrate
from epgs_guard.engine.loading import load
from epgs_guard.errors import SettingsError
from epgs_guard.generation.actions import OnFlagged, action_for
from epgs_guard.generation.generating import generate
from epgs_guard.generation.relay import arelay, relay
from epgs_guard.generation.streaming import Stream
from epgs_guard.inputs.items import Item, items_of
from epgs_guard.inputs.prompts import ArgumentsLike, PromptLike, ToolsLike
from epgs_guard.inputs.replies import AnswerLike
from epgs_guard.inputs.sources import SourcesLike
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

    def __getstate__(self) -> dict[str, Any]:
        """A copy builds its own engine, with an empty cache."""
        return {
            "loaded": (self._model, self._tokenizer),
            "options": {"calibration": self._checker.own, **dict(self._settings)},
            "default_score": self._default_score,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        EPGSDetector.__init__(self, *state["loaded"], **state["options"])
        self._default_score = state["default_score"]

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
        """The user's own, or else the shipped or generic one for answers without sources."""
        own = self._checker.own
        return self._checker.calibration(with_sources=bool(own and own.with_sources))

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
        self,
        prompt: PromptLike,
        answer: AnswerLike = "",
        *,
        sources: SourcesLike = None,
        chat: bool | None = None,
        tools: ToolsLike = None,
        template_arguments: ArgumentsLike = None,
    ) -> int:
        """Without running the model. Raises as `check` would for a bad or too long input."""
        item = self._item(prompt, answer, sources, chat, tools, template_arguments)
        return self._measurer.planner.count_tokens(item)

    def not_checked(self, answer: object, error: Exception) -> Verdict:
        """The verdict for an answer that `error` kept from being checked, under `on_error`."""
        return self._checker.not_checked(answer, error)

    def check(
        self,
        prompt: PromptLike,
        answer: AnswerLike,
        *,
        sources: SourcesLike = None,
        chat: bool | None = None,
        tools: ToolsLike = None,
        template_arguments: ArgumentsLike = None,
    ) -> Verdict:
        """Judge a text or an assistant message. Raises an `EPGSError` if it cannot be checked.

        `sources` are texts that it must agree with. Without them, the prompt's passages serve.
        `tools` and `template_arguments` go to the chat template.
        """
        return self._checker.check(
            self._item(prompt, answer, sources, chat, tools, template_arguments)
        )

    async def acheck(
        self,
        prompt: PromptLike,
        answer: AnswerLike,
        *,
        sources: SourcesLike = None,
        chat: bool | None = None,
        tools: ToolsLike = None,
        template_arguments: ArgumentsLike = None,
    ) -> Verdict:
        """`check`, in a worker thread."""
        return await asyncio.to_thread(
            self.check,
            prompt,
            answer,
            sources=sources,
            chat=chat,
            tools=tools,
            template_arguments=template_arguments,
        )

    def check_batch(
        self,
        prompts: Iterable[PromptLike],
        answers: Iterable[AnswerLike],
        *,
        sources: SourcesLike | Sequence[SourcesLike] = None,
        chat: bool | None = None,
        tools: ToolsLike = None,
        template_arguments: ArgumentsLike | Sequence[ArgumentsLike] = None,
    ) -> list[Verdict]:
        """Judge answers in order. One that cannot be checked comes back with kind "error".

        `sources`, `tools` and `template_arguments` serve all prompts, or have an entry for each.
        """
        batch = self._item(prompts, answers, sources, chat, tools, template_arguments)
        return self._checker.check_all(items_of(batch))

    @overload
    def generate(self, prompt: PromptLike, **arguments: Any) -> Verdict: ...
    @overload
    def generate(self, prompt: list[PromptLike], **arguments: Any) -> list[Verdict]: ...
    def generate(
        self,
        prompt: Any,
        *,
        sources: SourcesLike = None,
        chat: bool | None = None,
        tools: ToolsLike = None,
        template_arguments: ArgumentsLike = None,
        on_flagged: OnFlagged = "annotate",
        **arguments: Any,
    ) -> Verdict | list[Verdict]:
        """Answer as `model.generate(**arguments)` would, and judge the answer.

        The model is shown the `sources` that the prompt lacks.
        A list of prompts, or `num_return_sequences` above 1, gives a list of verdicts.
        """
        asked = self._item(prompt, None, sources, chat, tools, template_arguments)
        return generate(self._checker, asked, action_for(on_flagged), arguments)

    def stream(
        self,
        prompt: PromptLike,
        *,
        sources: SourcesLike = None,
        chat: bool | None = None,
        tools: ToolsLike = None,
        template_arguments: ArgumentsLike = None,
        on_flagged: OnFlagged = "annotate",
        hold_back: bool = False,
        **arguments: Any,
    ) -> Generator[Chunk, None, None]:
        """Text as it comes, a verdict for each sentence, and a last one for the whole answer.

        With `hold_back`, a sentence's text comes only once it has passed. Closing the stream
        stops the generation.
        """
        asked = self._item(prompt, None, sources, chat, tools, template_arguments)
        return relay(Stream(self._checker, asked, action_for(on_flagged), hold_back, arguments).run)

    def astream(
        self,
        prompt: PromptLike,
        *,
        sources: SourcesLike = None,
        chat: bool | None = None,
        tools: ToolsLike = None,
        template_arguments: ArgumentsLike = None,
        on_flagged: OnFlagged = "annotate",
        hold_back: bool = False,
        **arguments: Any,
    ) -> AsyncGenerator[Chunk, None]:
        """`stream`, for an event loop."""
        asked = self._item(prompt, None, sources, chat, tools, template_arguments)
        return arelay(
            Stream(self._checker, asked, action_for(on_flagged), hold_back, arguments).run
        )

    def calibrate(
        self,
        examples: Iterable[Mapping[str, Any]],
        max_false_alarms: float = 0.1,
        *,
        score: Score | None = None,
        base_rate: float | None = None,
        name: str = "user",
        sources: SourcesLike = None,
        chat: bool | None = None,
        tools: ToolsLike = None,
        template_arguments: ArgumentsLike = None,
        progress: bool = True,
        **arguments: Any,
    ) -> Calibration:
        """Fit to examples of your own traffic, and use the result from now on.

        An example is `{prompt, answer, correct}`, or `{prompt, answers}` with reference answers.
        For those the model answers, with `arguments` as for `generate`.
        """
        score = self._default_score if score is None else score
        goal = Goal(max_false_alarms=max_false_alarms, score=score, base_rate=base_rate, name=name)
        shared = self._item(None, None, sources, chat, tools, template_arguments)
        return calibrate(self._checker, examples, goal, shared, progress, arguments)

    def _item(
        self,
        prompt: object,
        answer: object,
        sources: object,
        chat: object,
        tools: object,
        arguments: object,
    ) -> Item:
        if not isinstance(chat, bool | None):
            raise SettingsError(f"chat= takes True or False, not {chat!r}.")
        is_chat = self._settings.chat if chat is None else chat
        return Item(
            prompt, answer, is_chat, tools=tools, template_arguments=arguments, sources=sources
        )


def _calibration(given: object) -> Calibration | None:
    if isinstance(given, str | os.PathLike):
        return Calibration.load(given)
    if not isinstance(given, Calibration | None):
        raise SettingsError(f"calibration= takes a Calibration or a path, not {given!r}.")
    return given
