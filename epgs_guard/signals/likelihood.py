"""How likely the model finds a sentence's claims."""

import math
from collections.abc import Sequence

from epgs_guard.engine.readings import TokenScore
from epgs_guard.signals.catalogue import Signal
from epgs_guard.signals.needs import ALONE, IN_PLACE
from epgs_guard.signals.sentences import ScoredClaim, SentenceEvidence

# Keeps the logarithms from telling apart degrees of near-certainty.
FLOOR = 0.1
# In nats. A right name may lose this much to another way of going on.
USUAL_GAP = 4
# An unusual spelling of a long name could otherwise outweigh all else.
MAX_GAP = 20


def _features(sentence: SentenceEvidence) -> dict[str, float]:
    claims, facts = sentence.claims, sentence.facts
    tokens = [token for fact in facts for token in fact.counted.tokens]
    features = {
        "fact_surprise": math.log(FLOOR + sentence.fact_nll),
        "fact_peak_entropy": math.log(FLOOR + max((t.entropy for t in tokens), default=0)),
        "fact_gap_to_likeliest": math.log1p(_gap_to_likeliest(tokens)),
        "wording_surprise": math.log1p(sum(c.counted.nll for c in claims if not c.is_fact)),
    }
    if sentence.role == "prose":
        # In prose many words would do, so a word counts by its surprise beyond the usual.
        every = (token for claim in claims for token in claim.counted.tokens)
        return features | {"surprise_beyond_entropy": max(t.nll - t.entropy for t in every)}
    alone = [claim.alone.nll for claim in claims if claim.is_key and claim.alone]
    return features | {
        "key_claim_surprise_alone": math.log(FLOOR + min(alone, default=sentence.fact_nll)),
        "side_fact_gap_to_likeliest": _side_fact_gap(facts),
    }


def _side_fact_gap(facts: Sequence[ScoredClaim]) -> float:
    """Most of an answer's features are of its key claim, which would vouch for all beside it."""
    others = (fact.counted for fact in facts if not (fact.is_key or fact.claim.is_echo))
    gap = max((_gap_to_likeliest(scores.tokens) for scores in others), default=0)
    return max(min(gap, MAX_GAP) - USUAL_GAP, 0)


def _gap_to_likeliest(tokens: Sequence[TokenScore]) -> float:
    return sum(token.nll - token.best_nll for token in tokens)


SIGNAL = Signal(
    "likelihood",
    needs=(IN_PLACE, ALONE),
    features=_features,
    numbers=(
        "fact_surprise",
        "fact_peak_entropy",
        "fact_gap_to_likeliest",
        "wording_surprise",
        "surprise_beyond_entropy",
        "key_claim_surprise_alone",
        "side_fact_gap_to_likeliest",
    ),
    is_scale_free=True,
)
