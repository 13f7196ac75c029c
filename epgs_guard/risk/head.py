"""Logistic heads: from a sentence's features to the log-odds that it is wrong."""

import math
from collections.abc import Collection, Iterable, Mapping
from typing import Literal, NamedTuple, Self

import numpy as np

from epgs_guard.errors import CalibrationError
from epgs_guard.signals.catalogue import Features, features_of, signals_giving
from epgs_guard.signals.grounded import AnyEvidence, AnySentence, GroundedEvidence
from epgs_guard.signals.sentences import ScoredClaim, SentenceEvidence, sentences_of
from epgs_guard.verdict import Result

# States have length 1, so further digits would only make files larger.
DECIMALS = 3


class Term(Result):
    weight: float
    centre: float  # its usual value, which also stands in where an optional signal is missing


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
    requires: tuple[str, ...]  # the signals that it cannot do without
    terms: dict[str, Term]
    probes: dict[str, Probe]

    @classmethod
    def of(cls, intercept: float, terms: dict[str, Term], probes: dict[str, Probe]) -> "Head":
        requires = required_signals({*terms, *probes})
        return cls(intercept=intercept, requires=requires, terms=terms, probes=probes)

    def log_odds(self, sentence: AnySentence) -> float:
        features = features_of(sentence, weighed := {*self.terms, *self.probes})
        if missing := weighed - features.keys():
            self._require_none_of(missing)
        return self._weigh(features)

    def log_odds_of_part(self, sentence: SentenceEvidence, claims: list[ScoredClaim]) -> float:
        """Some claims alone may lack what their sentence has, such as its key claim's state."""
        part = sentence._replace(claims=claims)
        return self._weigh(features_of(part, {*self.terms, *self.probes}))

    def _require_none_of(self, missing: set[str]) -> None:
        optional = (s for s in signals_giving(missing) if s.name not in self.requires)
        if lacking := missing - {name for s in optional for name in (*s.numbers, *s.vectors)}:
            raise CalibrationError(
                f"The calibration cannot do without {', '.join(sorted(lacking))}, which this "
                "detector does not measure. Use the settings and the release that it was made "
                "with, or calibrate again."
            )

    def _weigh(self, features: Features) -> float:
        terms = ((features.get(name, term.centre), term) for name, term in self.terms.items())
        probes = ((features[name], p) for name, p in self.probes.items() if name in features)
        return (
            self.intercept
            + sum(term.weight * (float(value) - term.centre) for value, term in terms)
            + sum(float(np.dot(probe.direction, state)) - probe.centre for state, probe in probes)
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
        return Head.of(intercept, terms, probes)


def required_signals(features: Collection[str]) -> tuple[str, ...]:
    return tuple(signal.name for signal in signals_giving(features) if not signal.is_optional)


# A head for each role that a sentence can have, and one that says whether a wrong one is
# contradicted or merely unsupported.
Role = Literal["answer", "prose", "grounded", "contradiction"]
Heads = Mapping[Role, Head]


class ScoredSentence(NamedTuple):
    log_odds: float
    sentence: AnySentence


def scored_sentences(evidence: AnyEvidence, heads: Heads) -> list[ScoredSentence]:
    """From memory, the odds of the k-th sentence count 1/k, so that length alone earns no flag.

    A stream can apply this without knowing how many sentences will follow.
    """
    if isinstance(evidence, GroundedEvidence):
        return [ScoredSentence(heads[s.role].log_odds(s), s) for s in evidence.statements]
    return [
        ScoredSentence(heads[s.role].log_odds(s) - math.log1p(s.number), s)
        for s in sentences_of(evidence)
    ]


def riskiest(scored: Iterable[ScoredSentence]) -> ScoredSentence:
    """The sentence that decides an answer's verdict."""
    return max(scored, key=lambda one: one.log_odds)
