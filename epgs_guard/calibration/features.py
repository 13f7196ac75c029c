"""The numbers that a head weighs, for one sentence or one span."""

import math
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from epgs_guard.engine.readings import TokenScore
from epgs_guard.evidence import MIN_NORM, ClaimEvidence, Evidence, Opening, total_nll

Features = dict[str, float]

# Likelihoods mean the same for any model and setting; gradients and hidden states do not.
SCALE_FREE = ("surprise", "doubt", "rival", "wording")
ALL = (*SCALE_FREE, "steepness", "cosine", "probe")

# Keeps the logarithms from telling apart degrees of near-certainty.
FLOOR = 0.1


class WeighedClaim(NamedTuple):
    span: int
    is_fact: bool  # or else wording, where another word would have done as well
    tokens: list[TokenScore]


class Sentence(NamedTuple):
    claims: list[WeighedClaim]
    opening: Opening | None

    def features(self) -> Features:
        facts = [token for claim in self.claims if claim.is_fact for token in claim.tokens]
        wording = [token for claim in self.claims if not claim.is_fact for token in claim.tokens]
        features = {
            "surprise": math.log(FLOOR + total_nll(facts)),
            "doubt": math.log(FLOOR + max((token.entropy for token in facts), default=0)),
            "rival": math.log1p(sum(token.nll - token.best_nll for token in facts)),
            "wording": math.log1p(total_nll(wording)),
        }
        if opening := self.opening:
            # The norm alone grows with surprise, including surprise at mere wording.
            steepness = max(opening.gradient_norm, MIN_NORM) / max(opening.residual, MIN_NORM)
            features |= {"steepness": math.log(steepness), "cosine": opening.cosine}
        return features


def sentences_of(evidence: Evidence) -> list[Sentence]:
    """No sentence's features depend on a later one, so a stream can judge each as it ends."""
    by_sentence = groupby(evidence.claims, key=lambda claim: claim.sentence)
    return [
        Sentence(_weigh(list(claims)), evidence.opening if number == 0 else None)
        for number, (_, claims) in enumerate(by_sentence)
    ]


def _weigh(claims: Sequence[ClaimEvidence]) -> list[WeighedClaim]:
    """A sentence's facts are its names and numbers, and the one claim that it turns on."""
    if framed := [claim for claim in claims if claim.framed]:
        key = min(framed, key=lambda claim: total_nll(claim.framed or []))
    else:
        key = max(claims, key=lambda claim: (claim.is_name, total_nll(claim.in_place)))
    return [
        WeighedClaim(
            claim.span,
            is_fact=claim.is_name or claim is key,
            tokens=min(claim.in_place, claim.framed or claim.in_place, key=total_nll),
        )
        for claim in claims
    ]
