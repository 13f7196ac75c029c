"""The numbers that a head weighs, for one sentence or one span.

Users' saved calibrations hold weights for these by name. A name must keep its meaning.
"""

import math
from collections.abc import Sequence
from itertools import groupby
from statistics import fmean
from typing import Literal, NamedTuple

import numpy as np

from epgs_guard.engine.readings import TokenScore
from epgs_guard.signals.evidence import MIN_NORM, ClaimEvidence, Evidence, Opening, Scores

# An opening sentence that answers a short question, and every other sentence.
Role = Literal["answer", "prose"]

# Likelihoods and words mean the same for any model and setting; gradients and states do not.
SCALE_FREE = ("surprise", "doubt", "rival", "wording", "excess", "alone", "echo")
SECOND_LOOK = ("gain", "reverse", "stumble")
NUMBERS = (*SCALE_FREE, "aside", "steepness", *SECOND_LOOK)
STATES = ("state",)

# Keeps the logarithms from telling apart degrees of near-certainty.
FLOOR = 0.1
# In nats. A long question could otherwise outweigh all else.
MAX_GAIN = 20
# In nats. A right name may lose this much to another way of going on.
USUAL_RIVAL = 4
# An unusual spelling of a long name could otherwise outweigh all else.
MAX_RIVAL = 20


class WeighedClaim(NamedTuple):
    claim: ClaimEvidence
    is_key: bool  # whether the sentence turns on it
    read: Scores  # the likelier of its readings

    @property
    def is_fact(self) -> bool:
        """Or else wording, where another word would have done as well."""
        return self.is_key or self.claim.is_name


class SentenceEvidence(NamedTuple):
    number: int
    claims: list[WeighedClaim]
    opening: Opening | None

    @property
    def role(self) -> Role:
        return "answer" if self.opening else "prose"

    @property
    def fact_nll(self) -> float:
        return sum(claim.read.nll for claim in self.claims if claim.is_fact)

    def features(self) -> dict[str, float]:
        facts = [weighed for weighed in self.claims if weighed.is_fact]
        tokens = [token for fact in facts for token in fact.read.tokens]
        features = {
            "surprise": math.log(FLOOR + self.fact_nll),
            "doubt": math.log(FLOOR + max((token.entropy for token in tokens), default=0)),
            "rival": math.log1p(_rival(tokens)),
            "wording": math.log1p(sum(c.read.nll for c in self.claims if not c.is_fact)),
        }
        if not (opening := self.opening):
            # In prose many words would do, so a word counts by its surprise beyond the usual.
            read = (token for weighed in self.claims for token in weighed.read.tokens)
            return features | {"excess": max(token.nll - token.entropy for token in read)}
        framed = [c.claim.framed.nll for c in self.claims if c.is_key and c.claim.framed]
        # The norm alone grows with surprise, including surprise at mere wording.
        steepness = max(opening.gradient_norm, MIN_NORM) / max(opening.residual, MIN_NORM)
        return features | {
            "alone": math.log(FLOOR + min(framed, default=self.fact_nll)),
            "aside": _aside(facts),
            "echo": fmean([fact.claim.is_echo for fact in facts] or [0]),
            "steepness": math.log(steepness),
            **(_second_look(*opening.second_look) if opening.second_look else {}),
        }

    def states(self) -> dict[str, np.ndarray]:
        """The hidden state after the claim that an answer turns on, or the mean one of prose."""
        reads = [weighed.claim.in_place for weighed in self.claims]
        if self.opening:
            reads = [c.claim.framed or reads[-1] for c in self.claims if c.is_key]
        states = [read.state for read in reads if read.state is not None]
        return {"state": np.mean(states, axis=0)} if states else {}


def sentences_of(evidence: Evidence) -> list[SentenceEvidence]:
    """No sentence's features depend on a later one, so a stream can judge each as it ends."""
    by_sentence = groupby(evidence.claims, key=lambda claim: claim.sentence)
    return [
        SentenceEvidence(number, _weigh(list(claims)), evidence.opening if index == 0 else None)
        for index, (number, claims) in enumerate(by_sentence)
    ]


def _key_claim(claims: Sequence[ClaimEvidence]) -> ClaimEvidence:
    """The likeliest as an answer on its own, or else the most surprising name."""
    if framed := [(claim.framed.nll, n) for n, claim in enumerate(claims) if claim.framed]:
        return claims[min(framed)[1]]
    return max(claims, key=lambda claim: (claim.is_name, claim.in_place.nll))


def _weigh(claims: Sequence[ClaimEvidence]) -> list[WeighedClaim]:
    key = _key_claim(claims)
    return [
        WeighedClaim(
            claim,
            is_key=claim is key,
            read=min(claim.in_place, claim.framed or claim.in_place, key=lambda read: read.nll),
        )
        for claim in claims
    ]


def _aside(facts: Sequence[WeighedClaim]) -> float:
    """Most of an answer's features are of its key claim, which would vouch for all beside it."""
    others = (fact.read for fact in facts if not (fact.is_key or fact.claim.is_echo))
    rival = max((_rival(read.tokens) for read in others), default=0)
    return max(min(rival, MAX_RIVAL) - USUAL_RIVAL, 0)


def _rival(tokens: Sequence[TokenScore]) -> float:
    return sum(token.nll - token.best_nll for token in tokens)


def _second_look(as_asked: Scores, after_answer: Scores) -> dict[str, float]:
    return {
        "gain": min(max(as_asked.nll - after_answer.nll, -MAX_GAIN), MAX_GAIN),
        "reverse": after_answer.nll / len(after_answer.tokens),
        "stumble": max(token.nll for token in after_answer.tokens),
    }
