"""What a sentence of a prompt is doing, by a linear model on its words and letters.

It runs before either language model, so that a prompt without passages pays for neither.
"""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import hstack
from scipy.special import softmax
from sklearn.feature_extraction.text import HashingVectorizer

WEIGHTS = Path(__file__).with_name("acts.npz")

_VECTORIZERS = [
    HashingVectorizer(n_features=2**13, analyzer="char_wb", ngram_range=(2, 4), binary=True),
    HashingVectorizer(n_features=2**13, token_pattern=r"\w+|\S", ngram_range=(1, 2), binary=True),
]


class Chances(NamedTuple):
    passage: float
    instruction: float
    chat: float  # also a word problem's givens, and an example's bare answer
    general: float  # a question that can be answered from memory
    situated: float  # one that cannot

    @property
    def asking(self) -> float:
        return self.general + self.situated


def vectors_of(sentences: Sequence[str]) -> Any:
    marked = [f"^ {sentence} $" for sentence in sentences]
    return hstack([vectorizer.transform(marked) for vectorizer in _VECTORIZERS], format="csr")


def chances_of_acts(sentences: Sequence[str]) -> list[Chances]:
    weights, intercepts = _model()
    table = softmax(vectors_of(sentences) @ weights + intercepts, axis=1)
    return [Chances(*row) for row in table.tolist()]


@cache
def _model() -> tuple[np.ndarray, np.ndarray]:
    with np.load(WEIGHTS) as stored:
        return stored["weights"].astype(float), stored["intercepts"]
