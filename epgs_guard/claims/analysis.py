"""An answer, analysed once: its sentences, and the claims in them."""

from typing import NamedTuple

from epgs_guard.claims.phrases import Claim, find_claims
from epgs_guard.claims.small_talk import Segment, claiming, segments_of
from epgs_guard.claims.words import unfinished_word_start
from epgs_guard.inputs.spans import Bounds


class Analysis(NamedTuple):
    judged: Bounds
    sentences: list[Segment]
    claims: list[Claim]
    earlier: int  # how many sentences before the judged part claim something


def analyse(
    prompt: str, answer: str, start: int = 0, is_cut_off: bool = False, may_chatter: bool = True
) -> Analysis:
    """Of the answer from `start` on, with offsets into all of it."""
    earlier = len(claiming(segments_of(prompt, answer[:start]))) if start else 0
    sentences = [part.shifted(start) for part in segments_of(prompt, answer[start:], may_chatter)]
    end = unfinished_word_start(answer) if is_cut_off else len(answer)
    claims = find_claims(prompt, answer, claiming(sentences), end)
    if end < len(answer) and not any(c.bounds.end > sentences[-1].bounds.start for c in claims):
        sentences[-1] = sentences[-1]._replace(unscored=sentences[-1].unscored or "no_claims")
    return Analysis(Bounds(start, end), sentences, claims, earlier)
