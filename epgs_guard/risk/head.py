"""Logistic heads: from a sentence's features to the log-odds that it is wrong."""

import math
from collections.abc import Mapping
from typing import Self

import numpy as np

from epgs_guard.signals.evidence import Evidence
from epgs_guard.signals.features import Role, SentenceEvidence, sentences_of
from epgs_guard.verdict import Result

# States have length 1, so further digits would only make files larger.
DECIMALS = 3


class Term(Result):
    weight: float
    centre: float  # a feature that was not measured counts as this, its usual value


class Probe(Result):
    """A direction among hidden states."""

    direction: tuple[float, ...]
    centre: float

    @classmethod
    def along(cls, direction: np.ndarray, usual_state: np.ndarray) -> Self:
        rounded = direction.round(DECIMALS)
        return cls(direction=rounded.tolist(), centre=rounded @ usual_state)


class Head(Result):
    intercept: float
    terms: dict[str, Term]
    probes: dict[str, Probe]

    def log_odds(self, sentence: SentenceEvidence) -> float:
        features, states = sentence.features(), sentence.states() if self.probes else {}
        return (
            self.intercept
            + sum(t.weight * (features.get(n, t.centre) - t.centre) for n, t in self.terms.items())
            + sum(
                float(np.dot(probe.direction, states[name])) - probe.centre
                for name, probe in self.probes.items()
                if name in states
            )
        )

    def plus(self, other: "Head", times: float, shift: float) -> "Head":
        """The head that gives this one's log-odds + `times` · the other's + `shift`."""
        intercept = self.intercept + times * other.intercept + shift
        terms, probes = dict(self.terms), dict(self.probes)
        for name, term in other.terms.items():
            own = terms.get(name, Term(weight=0, centre=term.centre))
            terms[name] = Term(weight=own.weight + times * term.weight, centre=term.centre)
            intercept += own.weight * (term.centre - own.centre)
        for name, probe in other.probes.items():
            own_probe = probes.get(name, Probe(direction=(0,), centre=0))
            direction = times * np.array(probe.direction) + own_probe.direction
            centre = times * probe.centre + own_probe.centre
            probes[name] = Probe(direction=direction.round(DECIMALS).tolist(), centre=centre)
        return Head(intercept=intercept, terms=terms, probes=probes)


Heads = Mapping[Role, Head]


def riskiest_sentence(evidence: Evidence, heads: Heads) -> tuple[float, SentenceEvidence]:
    """An answer's log-odds, and the sentence that decides them.

    The odds of the k-th sentence count 1/k, so that length alone earns no flag. A stream can
    apply this without knowing how many sentences will follow.
    """
    scored = (
        (heads[sentence.role].log_odds(sentence) - math.log1p(sentence.number), sentence)
        for sentence in sentences_of(evidence)
    )
    return max(scored, key=lambda pair: pair[0])
