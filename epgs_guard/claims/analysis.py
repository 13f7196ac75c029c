"""An answer, analysed once: its sentences, and the claims in them."""

from typing import NamedTuple

from epgs_guard.claims.phrases import Claim, find_claims
from epgs_guard.claims.small_talk import Part, claiming, parts_of


class Analysis(NamedTuple):
    start: int
    sentences: list[Part]
    claims: list[Claim]
    earlier: int  # how many sentences before `start` claim something


def analyse(prompt: str, answer: str, start: int = 0) -> Analysis:
    """Of the answer from `start` on, with offsets into all of it."""
    earlier = len(claiming(parts_of(prompt, answer[:start]))) if start else 0
    sentences = [part.shifted(start) for part in parts_of(prompt, answer[start:])]
    claims = find_claims(prompt, answer, claiming(sentences))
    return Analysis(start, sentences, claims, earlier)
