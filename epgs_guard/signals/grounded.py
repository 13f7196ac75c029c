"""What was measured of an answer that rests on sources, statement by statement."""

from typing import Literal, NamedTuple

import numpy as np
from scipy.special import logsumexp

from epgs_guard.claims.small_talk import Segment
from epgs_guard.grounding.citing import citations_for
from epgs_guard.grounding.statements import Readout
from epgs_guard.grounding.terms import terms_of
from epgs_guard.inputs.spans import Bounds
from epgs_guard.signals.conditions import Conditions
from epgs_guard.signals.evidence import Evidence
from epgs_guard.signals.overlap import overlap_features
from epgs_guard.signals.probes import Probes, reader_inputs
from epgs_guard.signals.sentences import SentenceEvidence
from epgs_guard.signals.withheld import unbacked_surprise, withheld_features
from epgs_guard.verdict import Citation, Signals

# A probe's outputs: any error, one that a source contradicts, and one changed word.
KINDS_OF_ERROR = ("error", "conflict", "change")


class GroundedSentence(NamedTuple):
    bounds: Bounds
    features: dict[str, float]
    # For each character: by how much its log-odds fall short of the most doubtful one's.
    relief: np.ndarray
    citations: tuple[Citation, ...]
    shares_words: bool  # with the passages that it was held against
    role: Literal["grounded"] = "grounded"


class GroundedEvidence(NamedTuple):
    """All that a calibration sees of such an answer. Offsets are into `answer`."""

    answer: str
    conditions: Conditions
    signals: Signals
    sentences: list[Segment]
    spans: list[Bounds]
    statements: list[GroundedSentence]

    @property
    def epgs(self) -> float:
        return self.signals.gradient_norm * (1 - self.signals.cosine)


AnyEvidence = Evidence | GroundedEvidence
AnySentence = SentenceEvidence | GroundedSentence


def grounded_sentence(readout: Readout, probes: Probes) -> GroundedSentence:
    read, judgement, bounds = readout.reader, readout.judgement, readout.statement.bounds
    features = withheld_features(read) | overlap_features(readout)
    doubts = []
    if probes.reader:
        odds = probes.reader.log_odds(reader_inputs(read))
        features |= _pooled("reader", odds)
        doubts.append(_by_character(odds[:, 0], readout.offsets, bounds))
    if judgement:
        entailed, neutral, contradicted = judgement.log_chances
        features |= {
            "not_entailed": np.logaddexp(neutral, contradicted) - entailed,
            "contradicted_over_neutral": contradicted - neutral,
            "chance_contradicted": np.exp(contradicted),
            "chance_entailed": np.exp(entailed),
        }
        if probes.verifier and judgement.states is not None:
            odds = probes.verifier.log_odds(judgement.states)
            features |= _pooled("verifier", odds)
            offsets = [_in_answer(token, readout.statement.places) for token in judgement.offsets]
            doubts.append(_by_character(odds[1:, 0], offsets, bounds))
    doubt = (
        sum(doubts) if doubts else _by_character(unbacked_surprise(read), readout.offsets, bounds)
    )
    relief = np.max(doubt) - doubt
    return GroundedSentence(
        bounds,
        {name: float(value) for name, value in features.items()},
        relief,
        citations_for(readout, relief),
        shares_words=bool(readout.cited_terms & terms_of(readout.statement.own_text)),
    )


def _pooled(name: str, odds: np.ndarray) -> dict[str, float]:
    """The odds that any token is at fault."""
    pooled = logsumexp(odds, axis=0)
    return {f"{name}_{kind}": value for kind, value in zip(KINDS_OF_ERROR, pooled, strict=True)}


def _in_answer(token: Bounds, places: list[int]) -> Bounds:
    own = [place for place in places[token.start : token.end] if place >= 0]
    return Bounds(own[0], own[-1] + 1) if own else Bounds(0, 0)


def _by_character(values: np.ndarray, offsets: list[Bounds], within: Bounds) -> np.ndarray:
    spread = np.full(within.end - within.start, values.min(initial=0))
    for value, token in zip(values, offsets, strict=True):
        start, end = token.within(within).shifted(-within.start)
        spread[start : max(end, 0)] = np.maximum(spread[start : max(end, 0)], value)
    return spread
