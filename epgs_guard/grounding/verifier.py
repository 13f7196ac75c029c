"""The second model, which says whether some passages entail a statement."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
import torch
from torch.nn.functional import normalize
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from epgs_guard.engine.loading import fastest_dtype
from epgs_guard.errors import CheckError, ModelError
from epgs_guard.inputs.spans import Bounds
from epgs_guard.locks import SharedLock

DEFAULT_VERIFIER = "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli"
# Padded tokens in one pass. A CPU is fastest while they fit its cache.
TOKENS_ON_CPU, TOKENS_ON_GPU = 1200, 16_000
SMALLEST_CHANCE = 1e-5

Pair = tuple[str, str]


@runtime_checkable
class Verifier(Protocol):
    def entailment(self, pairs: Sequence[Pair]) -> Sequence[Sequence[float]]:
        """For each (premise, statement): the chances of entailed, neutral and contradicted."""


class Judgement(NamedTuple):
    log_chances: np.ndarray  # of entailed, neutral and contradicted
    # Of a model that we run ourselves: a row for the whole pair, then one for each token.
    states: np.ndarray | None = None
    offsets: Sequence[Bounds] = ()  # of those tokens, in the statement


# The models are shared between detectors, and their tokenizers are not thread-safe.
_judging = SharedLock()


def judge(verifier: str | Verifier, pairs: Sequence[Pair], device: torch.device) -> list[Judgement]:
    distinct = list(dict.fromkeys(pairs))
    if isinstance(verifier, str):
        with _judging, torch.inference_mode(), torch.autocast(device.type, enabled=False):
            found = _loaded(verifier, device).judge(distinct)
    else:
        found = _from_object(verifier, distinct)
    by_pair = dict(zip(distinct, found, strict=True))
    return [by_pair[pair] for pair in pairs]


def _from_object(verifier: Verifier, pairs: Sequence[Pair]) -> list[Judgement]:
    chances = np.asarray(verifier.entailment(pairs), dtype=float)
    if chances.shape != (len(pairs), 3) or not ((chances >= 0) & (chances <= 1)).all():
        raise CheckError("A verifier must return three chances from 0 to 1 for each pair.")
    return [Judgement(row) for row in np.log(chances.clip(SMALLEST_CHANCE))]


class _EntailmentModel:
    def __init__(self, name: str, device: torch.device) -> None:
        self._tokenizer = AutoTokenizer.from_pretrained(name, split_special_tokens=True)
        # DeBERTa overflows in float16.
        dtype = torch.bfloat16 if fastest_dtype(device) == torch.bfloat16 else torch.float32
        model: Any = AutoModelForSequenceClassification.from_pretrained(name, dtype=dtype)
        self._model = model.to(device).eval()
        labels = [label.lower() for _, label in sorted(model.config.id2label.items())]
        self._columns = [
            next((n for n, label in enumerate(labels) if label.startswith(beginning)), None)
            for beginning in ("entail", "neutral", "contradict")
        ]
        if None in self._columns:
            raise ValueError(f"Its labels are {labels}, not entailment, neutral and contradiction.")

    def judge(self, pairs: Sequence[Pair]) -> list[Judgement]:
        judged: dict[Pair, Judgement] = {}
        for batch in self._batches(pairs):
            judged |= dict(zip(batch, self._judge_together(batch), strict=True))
        return [judged[pair] for pair in pairs]

    def _batches(self, pairs: Sequence[Pair]) -> Iterator[list[Pair]]:
        lengths = map(len, self._tokenizer(list(pairs), verbose=False).input_ids)
        room = TOKENS_ON_CPU if self._model.device.type == "cpu" else TOKENS_ON_GPU
        batch: list[Pair] = []
        for length, pair in sorted(zip(lengths, pairs, strict=True)):
            if batch and length * (len(batch) + 1) > room:
                yield batch
                batch = []
            batch.append(pair)
        yield batch

    def _judge_together(self, pairs: list[Pair]) -> Iterator[Judgement]:
        inputs = self._tokenizer(pairs, padding=True, return_tensors="pt", verbose=False)
        tokens = inputs.encodings
        output = self._model(**inputs.to(self._model.device), output_hidden_states=True)
        chances = output.logits[:, self._columns].float().softmax(1).cpu().numpy()
        if not np.isfinite(chances).all():
            raise CheckError.overflow()
        layers = output.get("hidden_states") or output.encoder_hidden_states
        depth = len(layers) - 1
        chosen = [layers[depth * quarter // 4].float() for quarter in (2, 3, 4)]
        states = torch.cat([normalize(layer, dim=2) for layer in chosen], dim=2).cpu().numpy()
        for row, own in enumerate(tokens):
            places = [n for n, side in enumerate(own.sequence_ids) if side == 1]
            offsets = own.offsets
            yield Judgement(
                np.log(chances[row].clip(SMALLEST_CHANCE)),
                states[row, [0, *places]],
                [Bounds(*offsets[place]) for place in places],
            )


@cache
def _loaded(name: str, device: torch.device) -> _EntailmentModel:
    try:
        # Loading draws random numbers, and those are the caller's.
        with torch.random.fork_rng(devices=[]):
            return _EntailmentModel(name, device)
    except (OSError, ValueError) as error:
        raise ModelError(
            f"The verifier {name!r} could not be loaded: {error}\n"
            "Name another entailment model with verifier=, or pass verifier=None to do without."
        ) from error
