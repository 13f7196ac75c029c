"""An answer's evidence, sentence by sentence: which claims are facts, and which are wording."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Literal, NamedTuple

from epgs_guard.signals.evidence import ClaimEvidence, Evidence, Observation, Scores
from epgs_guard.signals.needs import ALONE, IN_PLACE, Need


class ScoredClaim(NamedTuple):
    claim: ClaimEvidence
    in_place: Scores
    alone: Scores | None
    counted: Scores  # the one of those that speaks for the claim
    is_key: bool = False  # whether the sentence turns on it

    @property
    def is_fact(self) -> bool:
        """Or else wording, where another word would have done as well."""
        return self.is_key or self.claim.is_name


class SentenceEvidence(NamedTuple):
    number: int
    role: Literal["answer", "prose"]  # an opening that answers a short question, or any other
    claims: list[ScoredClaim]
    whole: Evidence

    @property
    def facts(self) -> list[ScoredClaim]:
        return [scored for scored in self.claims if scored.is_fact]

    @property
    def fact_nll(self) -> float:
        return sum(fact.counted.nll for fact in self.facts)

    def observed(self, need: Need) -> Mapping[str, Observation]:
        return self.whole.observations.get(need.name, {})


def sentences_of(evidence: Evidence) -> list[SentenceEvidence]:
    """No sentence's features depend on a later one, so a stream can judge each as it ends."""
    claims = (_scored(evidence, number) for number in range(len(evidence.claims)))
    by_sentence = groupby(claims, key=lambda scored: scored.claim.sentence)
    return [
        SentenceEvidence(
            number,
            "answer" if index == 0 and evidence.is_short_answer else "prose",
            _with_key(list(own)),
            evidence,
        )
        for index, (number, own) in enumerate(by_sentence)
    ]


def _scored(evidence: Evidence, number: int) -> ScoredClaim:
    claim, masked = evidence.claims[number], evidence.observations[IN_PLACE.name]["all"]
    alone = evidence.observations[ALONE.name]
    spellings = (alone[key].scores for key in (f"{number}", f"{number} titled") if key in alone)
    in_place = Scores([masked.tokens[0][index] for index in claim.tokens], masked.state(number))
    if not (best := min(spellings, key=lambda scores: scores.nll, default=None)):
        return ScoredClaim(claim, in_place, None, in_place)
    # After another model's reasoning, a claim is likely just because it was said there.
    is_in_place = in_place.nll <= best.nll and not evidence.has_foreign_reasoning
    return ScoredClaim(claim, in_place, best, in_place if is_in_place else best)


def _with_key(claims: Sequence[ScoredClaim]) -> list[ScoredClaim]:
    """The key is the likeliest as an answer on its own, or else the most surprising name."""
    if alone := [(scored.alone.nll, n) for n, scored in enumerate(claims) if scored.alone]:
        key = claims[min(alone)[1]]
    else:
        key = max(claims, key=lambda scored: (scored.claim.is_name, scored.in_place.nll))
    return [scored._replace(is_key=scored is key) for scored in claims]
