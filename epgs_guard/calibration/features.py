"""The numbers that a head weighs, for one sentence or one span."""

import math
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from epgs_guard.engine.readings import TokenScore
from epgs_guard.evidence import MIN_NORM, ClaimEvidence, Evidence

Features = dict[str, float]

# Likelihoods mean the same for any model and setting; gradients do not.
SCALE_FREE = ("surprise", "doubt", "rival", "wording")
ALL = (*SCALE_FREE, "steepness", "cosine")

# Keeps the logarithms from telling apart degrees of near-certainty.
FLOOR = 0.1


class WeighedClaim(NamedTuple):
    span: int
    is_fact: bool  # or else wording, where another word would have done as well
    tokens: list[TokenScore]


def sentences_of(evidence: Evidence) -> list[list[WeighedClaim]]:
    by_sentence = groupby(evidence.claims, key=lambda claim: claim.sentence)
    return [_weigh(list(claims)) for _, claims in by_sentence]


def features(claims: Sequence[WeighedClaim], evidence: Evidence) -> Features:
    facts = [token for claim in claims if claim.is_fact for token in claim.tokens]
    wording = [token for claim in claims if not claim.is_fact for token in claim.tokens]
    signals = evidence.signals
    return {
        "surprise": math.log(FLOOR + _nll(facts)),
        "doubt": math.log(FLOOR + max((token.entropy for token in facts), default=0)),
        "rival": math.log1p(sum(token.nll - token.best_nll for token in facts)),
        "wording": math.log1p(_nll(wording)),
        # The norm alone grows with surprise, including surprise at mere wording.
        "steepness": math.log(
            max(signals.gradient_norm, MIN_NORM) / max(evidence.residual, MIN_NORM)
        ),
        "cosine": signals.cosine,
    }


def _weigh(claims: Sequence[ClaimEvidence]) -> list[WeighedClaim]:
    """A sentence's facts are its names and numbers, and the one claim that it turns on."""
    if framed := [claim for claim in claims if claim.framed]:
        key = min(framed, key=lambda claim: _nll(claim.framed or []))
    else:
        key = max(claims, key=lambda claim: (claim.is_name, _nll(claim.in_place)))
    return [
        WeighedClaim(
            claim.span,
            is_fact=claim.is_name or claim is key,
            tokens=min(claim.in_place, claim.framed or claim.in_place, key=_nll),
        )
        for claim in claims
    ]


def _nll(tokens: Sequence[TokenScore]) -> float:
    return sum(token.nll for token in tokens)
