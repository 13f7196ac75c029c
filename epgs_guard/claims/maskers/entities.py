"""Maskers that find named entities with a second model, loaded on first use."""

from collections.abc import Callable
from functools import cache
from typing import Any, Self

import torch
from pydantic import Field, PrivateAttr

from epgs_guard.errors import ModelError
from epgs_guard.extras import needing_extra
from epgs_guard.inputs.spans import Bounds
from epgs_guard.locks import SharedLock
from epgs_guard.validation import Validated

# The taggers are shared between detectors, and their tokenizers are not thread-safe.
_tagging = SharedLock()
# Without these the NER pipeline cuts at 512 tokens in silence.
_OVERLAP = {"return_overflowing_tokens": True, "padding": True, "stride": 64}


class EntityMasker(Validated):
    # Private, so that no calibration is bound to it.
    _device: str = PrivateAttr("cpu")

    def on(self, device: torch.device) -> Self:
        """The masker with its model on this device."""
        placed = self.model_copy()
        placed._device = str(device)
        return placed


class NERMasker(EntityMasker):
    """People, places, organisations and other names. The paper keeps only the first."""

    model: str = "dslim/bert-base-NER"
    first_only: bool = False

    def spans(self, prompt: str, answer: str) -> list[tuple[int, int]]:
        with _tagging:
            tagger = _tagger(_load_ner, self.model, self._device)
            # Step by step, because calling the pipeline draws from the caller's random numbers.
            chunks = tagger.preprocess(answer, is_split_into_words=False, tokenizer_params=_OVERLAP)
            entities = tagger.postprocess(list(map(tagger.forward, chunks)), "first")
        spans = sorted((entity["start"], entity["end"]) for entity in entities)
        return spans[:1] if self.first_only else spans


class GLiNERMasker(EntityMasker):
    """Entities of the kinds that `labels` names. Needs the `gliner` extra."""

    model: str = "urchade/gliner_small-v2.1"
    labels: tuple[str, ...] = Field(
        default=("person", "place", "organisation", "work", "event", "date", "quantity", "term"),
        min_length=1,
    )
    threshold: float = Field(default=0.3, ge=0, le=1)

    def spans(self, prompt: str, answer: str) -> list[tuple[int, int]]:
        spans: list[tuple[int, int]] = []
        # GLiNER draws random numbers as it loads and runs, and those are the caller's.
        with _tagging, torch.random.fork_rng(devices=[]):
            tagger = _tagger(_load_gliner, self.model, self._device)
            for window in _windows(tagger, answer):
                found = tagger.predict_entities(
                    window.of(answer), list(self.labels), threshold=self.threshold
                )
                spans += [Bounds(e["start"], e["end"]).shifted(window.start) for e in found]
        return spans


def _windows(tagger: Any, text: str) -> list[Bounds]:
    """Overlapping stretches that each fit GLiNER, which would cut a longer text in silence."""
    words = list(tagger.data_processor.words_splitter(text))
    size = tagger.config.max_len // 2
    step = max(size - tagger.config.max_width, 1)
    return [
        Bounds(words[first][1], words[first : first + size][-1][2])
        for first in range(0, len(words), step)
    ]


@cache
def _tagger(load: Callable[[str, str], Any], name: str, device: str) -> Any:
    try:
        return load(name, device)
    except (OSError, ValueError) as error:
        raise ModelError(
            f"The masker's model {name!r} could not be loaded: {error}\n"
            "Give the masker another model=, or use masker='claims', which needs none."
        ) from error


def _load_ner(name: str, device: str) -> Any:
    from transformers import pipeline

    return pipeline("token-classification", name, device=device)


def _load_gliner(name: str, device: str) -> Any:
    with needing_extra("gliner"):
        from gliner import GLiNER
    return GLiNER.from_pretrained(name).to(device).eval()
