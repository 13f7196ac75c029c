"""Ways to disturb a prompt. EPGS measures how far the gradient turns under one."""

import json
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, runtime_checkable

from pydantic import Field

from epgs_guard.claims.questions import find_question
from epgs_guard.claims.sentences import sentences
from epgs_guard.engine.readings import BlockDropout, Disturbance, Noise
from epgs_guard.validation import Validated

__all__ = ["Dropout", "EmbeddingNoise", "Paraphrase", "Perturbation", "TextPrefix", "Variant"]

MAX_DRAWS = 64


class Variant(NamedTuple):
    """One perturbed copy of a prompt: its text, and what to disturb inside the model."""

    prompt: str
    disturbance: Disturbance | None = None


@runtime_checkable
class Perturbation(Protocol):
    def variants(self, prompt: str) -> Sequence[Variant]:
        """One or more copies of `prompt`, which is the raw prompt or the last user turn.

        Of several, the one that turns the gradient least gives the score.
        """


class EmbeddingNoise(Validated):
    """Gaussian noise on the prompt's embeddings. Its defaults are the paper's."""

    sigma: float = Field(default=0.1, gt=0)
    relative: bool = False  # whether sigma counts in units of each embedding's own RMS
    last_tokens: int | None = Field(default=None, ge=1)  # None is the whole prompt
    draws: int = Field(default=1, ge=1, le=MAX_DRAWS)
    seed: int = Field(default=0, ge=0)

    def variants(self, prompt: str) -> list[Variant]:
        return [
            Variant(prompt, Noise(self.sigma, self.relative, self.last_tokens, self.seed + draw))
            for draw in range(self.draws)
        ]


class Dropout(Validated):
    """Dropout on each block's contribution, which needs no dropout layers in the model."""

    rate: float = Field(default=0.3, gt=0, lt=1)
    draws: int = Field(default=1, ge=1, le=MAX_DRAWS)
    seed: int = Field(default=0, ge=0)

    def variants(self, prompt: str) -> list[Variant]:
        return [
            Variant(prompt, BlockDropout(self.rate, self.seed + draw)) for draw in range(self.draws)
        ]


class TextPrefix(Validated):
    """Some text in front of the prompt."""

    text: str = Field(default="Please answer this: ", min_length=1)

    def variants(self, prompt: str) -> list[Variant]:
        return [Variant(self.text + ("" if self.text[-1].isspace() else " ") + prompt)]


_REWORDING = """Reword each text. Keep its meaning.

Text: "Who composed the opera Carmen?"
Reworded: "Which composer is the opera Carmen by?"

Text: "What do pandas eat?"
Reworded: "What food do pandas live on?"

Text: {question}
Reworded:"""


class Paraphrase(Validated):
    """The question in other words. Passages and examples around it stay as they are.

    `complete` returns a model's continuation of a text. `perturbation="paraphrase"` uses the
    detector's own.
    """

    complete: Callable[[str], str]

    def variants(self, prompt: str) -> list[Variant]:
        found = find_question(prompt) or next(reversed(sentences(prompt)), None)
        start, end = found or (0, 0)
        question = prompt[start:end]
        reply = self.complete(_REWORDING.format(question=json.dumps(question, ensure_ascii=False)))
        reworded = reply.strip().partition("\n")[0].strip('" ')
        if reworded in ("", question):
            # An unchanged prompt would give a score of 0, which reads as perfectly stable.
            reworded = f"Tell me this: {question}"
        return [Variant(prompt[:start] + reworded + prompt[end:])]


# Each is built from a function that continues a text with the detector's model.
NAMED: dict[str, Callable[[Callable[[str], str]], Perturbation]] = {
    # Noise on the prompt's end alone lets both copies share everything before it.
    "end_noise": lambda _: EmbeddingNoise(sigma=1.0, relative=True, last_tokens=8),
    "noise": lambda _: EmbeddingNoise(),
    "prefix": lambda _: TextPrefix(),
    "paraphrase": lambda complete: Paraphrase(complete=complete),
    "dropout": lambda _: Dropout(),
}
