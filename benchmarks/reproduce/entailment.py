"""Clusters of samples that entail each other, as an NLI model judges them."""

from collections.abc import Callable, Sequence

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from epgs_guard.engine.loading import best_device
from epgs_guard.errors import ModelError

Pair = tuple[str, str]
Entails = Callable[[Sequence[Pair]], list[bool]]
PAIRS_AT_ONCE = 64


class Judge:
    def __init__(self, name: str) -> None:
        try:
            self._tokenizer = AutoTokenizer.from_pretrained(name)
            model = AutoModelForSequenceClassification.from_pretrained(name, dtype=torch.float32)
            labels = {label.lower(): number for label, number in model.config.label2id.items()}
            self._entailment = labels["entailment"]
        except (OSError, ValueError, KeyError) as error:
            raise ModelError(
                f"{name!r} cannot judge entailment ({error!r}). Give --judge an NLI model."
            ) from error
        self._model = model.to(best_device())

    @torch.no_grad()
    def entails(self, pairs: Sequence[Pair]) -> list[bool]:
        by_length = sorted(set(pairs), key=lambda pair: (len("".join(pair)), pair))
        found: dict[Pair, bool] = {}
        for start in range(0, len(by_length), PAIRS_AT_ONCE):
            some = by_length[start : start + PAIRS_AT_ONCE]
            inputs = self._tokenizer(some, padding=True, return_tensors="pt")
            labels = self._model(**inputs.to(self._model.device)).logits.argmax(-1)
            found.update(zip(some, (labels == self._entailment).tolist(), strict=True))
        return [found[pair] for pair in pairs]


def clusters(entails: Entails, questions: Sequence[Sequence[str]]) -> list[list[int]]:
    """For each question's texts, their clusters' numbers. All questions advance together.

    A text joins the first cluster whose first text it entails both ways.
    """
    numbers: list[dict[str, int]] = [{} for _ in questions]
    left = [list(dict.fromkeys(texts)) for texts in questions]
    cluster = 0
    while any(left):
        pairs = [(first, other) for first, *others in filter(None, left) for other in others]
        one_way = [pair for pair, holds in zip(pairs, entails(pairs), strict=True) if holds]
        backwards = entails([(other, first) for first, other in one_way])
        alike = {pair for pair, holds in zip(one_way, backwards, strict=True) if holds}
        for own, texts in zip(numbers, left, strict=True):
            own |= {t: cluster for t in texts if t == texts[0] or (texts[0], t) in alike}
            texts[:] = [text for text in texts if text not in own]
        cluster += 1
    return [[own[text] for text in texts] for own, texts in zip(numbers, questions, strict=True)]
