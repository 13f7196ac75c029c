"""The facade."""

import asyncio
import os
from collections.abc import Iterable, Mapping
from typing import Any, Self

import torch

from epgs_guard.calibration.judging import judge
from epgs_guard.calibration.shipped import calibration_for
from epgs_guard.errors import EPGSError, InputError, InputTypeError, SettingsError
from epgs_guard.evidence import Evidence
from epgs_guard.loading import load
from epgs_guard.logs import log
from epgs_guard.prompts import PromptLike
from epgs_guard.scorer import Outcome, Scorer
from epgs_guard.settings import PAPER, Settings
from epgs_guard.verdict import Verdict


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
        (outcome,) = self._scorer.score([(prompt, answer)], self._chat(chat))
        if isinstance(outcome, EPGSError):
            raise outcome
        return self._verdict(answer, outcome)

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
        outcomes = self._scorer.score(list(zip(prompts, answers, strict=True)), self._chat(chat))
        return list(map(self._verdict, answers, outcomes))

    def _chat(self, chat: object) -> bool:
        if chat is None:
            return self._settings.chat
        if not isinstance(chat, bool):
            raise SettingsError(f"chat= takes True or False, not {chat!r}.")
        return chat

    def _verdict(self, answer: str, outcome: Outcome) -> Verdict:
        if isinstance(outcome, Evidence):
            calibration = calibration_for(outcome.model_fingerprint, self._settings)
            return judge(answer, outcome, calibration)
        if isinstance(outcome, str):
            return Verdict(answer=answer, kind=outcome, flagged=False)
        log.warning("item_not_checked", error=type(outcome).__name__)
        return Verdict(
            answer=_printable(answer) if isinstance(answer, str) else "",
            kind="error",
            flagged=self._settings.on_error == "flag",
            error=_printable(f"{type(outcome).__name__}: {outcome}"),
        )


def _as_list(name: str, values: object) -> list[Any]:
    if isinstance(values, str | bytes | Mapping | set) or not isinstance(values, Iterable):
        raise InputTypeError(
            f"{name} must be a list, not {type(values).__name__}. For one answer, use check."
        )
    return list(values)


def _printable(text: str) -> str:
    """Lone surrogates are one cause of errors, and would break the verdict's JSON."""
    return text.encode(errors="replace").decode()
