"""Applying a masker: which spans are scored, and which claims within them are judged."""

from collections.abc import Sequence
from operator import index
from typing import NamedTuple

from epgs_guard.claims.analysis import Analysis
from epgs_guard.claims.maskers import ClaimsMasker, Masker
from epgs_guard.claims.phrases import Claim
from epgs_guard.claims.small_talk import claiming
from epgs_guard.errors import CheckError, EmptyAnswerError
from epgs_guard.inputs.encoding import Encoding
from epgs_guard.inputs.spans import Bounds, overlapping, tidy


class SelectedClaim(NamedTuple):
    claim: Claim
    span: int  # index into `Selection.spans`
    positions: tuple[int, ...]  # of its tokens


class Selection(NamedTuple):
    spans: list[Bounds]
    claims: list[SelectedClaim]
    takes_opening_space: bool

    @property
    def masked(self) -> list[Bounds]:
        """What carries loss. A space can be a token, as before a digit, though no span shows it."""
        return (
            [Bounds(0, self.spans[0].start), *self.spans]
            if self.takes_opening_space
            else self.spans
        )

    @property
    def opening(self) -> list[Claim]:
        """The claims of the first sentence that has any."""
        first = self.claims[0].claim.sentence
        return [masked.claim for masked in self.claims if masked.claim.sentence == first]


def select(
    masker: Masker, prompt: str, answer: str, analysis: Analysis, encoding: Encoding, is_part: bool
) -> Selection | None:
    """None if there is nothing to score. `is_part` is for one sentence of a stream."""
    (start, end), found = analysis.judged, analysis.claims
    if not claiming(analysis.sentences):
        return None
    if type(masker) is ClaimsMasker:
        spans, is_from_start = [claim.bounds for claim in found], False
    else:
        given = [span.shifted(start) for span in _checked_spans(masker, prompt, answer[start:end])]
        spans, is_from_start = tidy(given, answer), not given or min(given).start == 0
    spans = [span for span in spans if encoding.positions([span])]
    if not spans and not found and is_part:
        return None  # The whole answer's verdict would pass over this part too.
    spans = spans or tidy([analysis.judged], answer)
    claims = [
        SelectedClaim(claim._replace(sentence=claim.sentence + analysis.earlier), span, positions)
        for span, claim in _claims_within(spans, found)
        if (positions := encoding.positions([claim.bounds]))
    ]
    if not claims:
        raise EmptyAnswerError("The tokenizer drops every character of this answer.")
    return Selection(spans, claims, is_from_start and answer[: spans[0].start].isspace())


def _checked_spans(masker: Masker, prompt: str, answer: str) -> list[Bounds]:
    found = masker.spans(prompt, answer)
    try:
        spans = [Bounds(index(start), index(end)) for start, end in found]
    except (TypeError, ValueError) as error:
        raise CheckError("A masker must return (start, end) pairs of integers.") from error
    for start, end in spans:
        if not 0 <= start <= end <= len(answer):
            raise CheckError(
                f"The masker returned ({start}, {end}) for an answer of {len(answer)} "
                "characters. Its offsets must lie within the answer."
            )
    return spans


def _claims_within(spans: Sequence[Bounds], claims: Sequence[Claim]) -> list[tuple[int, Claim]]:
    """The claims cut to the masker's spans. A span that holds none is a claim itself.

    Judging claims rather than spans lets one calibration serve every masker.
    """
    bounds = [claim.bounds for claim in claims]
    within: list[tuple[int, Claim]] = []
    for number, span in enumerate(spans):
        touched = (claims[n] for n in overlapping(bounds, span))
        cut = [claim._replace(bounds=claim.bounds.within(span)) for claim in touched]
        sentence = within[-1][1].sentence if within else 0
        within += [(number, claim) for claim in cut or [Claim(span, sentence, is_name=True)]]
    return within
