"""Prompt and answer → the readings that the engine must measure."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from operator import index
from typing import Literal

from epgs_guard.encoding import Encoder, Encoding, Rendered
from epgs_guard.engine.readings import Disturbance, Reading
from epgs_guard.errors import CheckError, EmptyAnswerError, InputTooLongError, InputTypeError
from epgs_guard.maskers import Masker
from epgs_guard.perturbations import Perturbation
from epgs_guard.prompts import Prompt, read_prompt
from epgs_guard.text.claims import Claim, find_claims
from epgs_guard.text.small_talk import abstains, claim_sentences
from epgs_guard.text.spans import Bounds, tidy

# A model that wanted to open with "The film…" finds a bare right answer very unlikely. After
# these words it expects the claim alone, whatever sentence the claim came in.
FRAME = "In a word: "
MAX_FRAMED_CLAIMS = 4

Unscored = Literal["abstained", "no_claims"]


@dataclass(frozen=True)
class PlannedClaim:
    claim: Claim
    span: int  # index into `Plan.spans`
    positions: tuple[int, ...]  # of its tokens in the clean reading


@dataclass(frozen=True)
class Plan:
    spans: list[Bounds]  # offsets into the answer as given
    claims: list[PlannedClaim]
    clean: Reading
    perturbed: list[Reading]
    framed: list[Reading]  # one for each of the first claims

    @property
    def readings(self) -> list[Reading]:
        return [self.clean, *self.perturbed, *self.framed]


class Planner:
    def __init__(self, encoder: Encoder, masker: Masker, perturbation: Perturbation) -> None:
        self._encoder = encoder
        self._masker = masker
        self._perturbation = perturbation

    def plan(self, given_prompt: object, answer: object, chat: bool) -> Plan | Unscored:
        encoder = self._encoder
        prompt = read_prompt(given_prompt, chat and encoder.has_chat_template)
        rendered = encoder.render(prompt)
        reasoning, final = self._final_answer(rendered, answer)
        encoding = encoder.encode(rendered, final, reasoning)
        # Without its special tokens, a rendered chat reads like any other text.
        asked = encoder.special_tokens.sub("\n", prompt.text)
        if not claim_sentences(asked, final):
            return "abstained" if abstains(final) else "no_claims"

        spans = [span for span in self._spans(asked, final) if encoding.positions([span])]
        spans = spans or tidy([Bounds(0, len(final))], final)
        claims = [
            PlannedClaim(claim, span, positions)
            for span, claim in _claims_within(spans, find_claims(asked, final))
            if (positions := encoding.positions([claim.bounds]))
        ]
        if not claims:
            raise EmptyAnswerError("The tokenizer drops every character of this answer.")
        return Plan(
            spans=[span.shifted(len(reasoning)) for span in spans],
            claims=claims,
            clean=_reading(encoding, spans),
            perturbed=self._perturbed(prompt, encoding, reasoning, final, spans),
            framed=self._framed(rendered, reasoning, final, claims),
        )

    def _final_answer(self, prompt: Rendered, answer: object) -> tuple[str, str]:
        if not isinstance(answer, str):
            raise InputTypeError(
                f"The answer must be a string, not {type(answer).__name__}. "
                "For a chat message, pass its text content."
            )
        self._encoder.refuse_oversized(answer)
        reasoning, final = self._encoder.split_reasoning(prompt, answer)
        if not (final := self._encoder.without_end_tokens(final)):
            raise EmptyAnswerError(
                "The answer is empty, apart from white space, end tokens or reasoning. "
                "Pass the text that the model answered, or generate again."
            )
        return reasoning, final

    def _spans(self, asked: str, answer: str) -> list[Bounds]:
        found = self._masker.spans(asked, answer)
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
        return tidy(spans, answer)

    def _perturbed(
        self, prompt: Prompt, clean: Encoding, reasoning: str, answer: str, spans: list[Bounds]
    ) -> list[Reading]:
        readings = []
        for text, disturbance in self._perturbation.variants(prompt.text):
            encoding = clean
            if text != prompt.text:
                rendered = self._encoder.render(prompt.with_text(text))
                encoding = self._encoder.encode(rendered, answer, reasoning)
            readings.append(_reading(encoding, spans, disturbance))
        if not readings:
            raise CheckError("A perturbation must return at least one Variant.")
        return readings

    def _framed(
        self, prompt: Rendered, reasoning: str, answer: str, claims: Sequence[PlannedClaim]
    ) -> list[Reading]:
        lead = prompt.text + reasoning
        if lead.rstrip().endswith(":"):
            return []  # A prompt that ends in "Answer:" has set its own frame.
        bridge = reasoning + ("" if lead.endswith("\n") else "\n") + FRAME
        readings = []
        # The frame only ever lowers a risk, so an answer at the window's edge can do without.
        with suppress(InputTooLongError):
            for planned in claims[:MAX_FRAMED_CLAIMS]:
                if planned.claim.sentence != claims[0].claim.sentence:
                    break
                text = planned.claim.bounds.of(answer)
                encoding = self._encoder.encode(prompt, text, bridge)
                readings.append(_reading(encoding, [Bounds(0, len(text))]))
        return readings


def _reading(
    encoding: Encoding, spans: Sequence[Bounds], disturbance: Disturbance | None = None
) -> Reading:
    return Reading(encoding.ids, encoding.answer_start, encoding.positions(spans), disturbance)


def _claims_within(spans: Sequence[Bounds], claims: Sequence[Claim]) -> list[tuple[int, Claim]]:
    """The claims cut to the masker's spans. A span that holds none is a claim itself.

    Judging claims rather than spans lets one calibration serve every masker.
    """
    within: list[tuple[int, Claim]] = []
    for number, span in enumerate(spans):
        cut = [
            claim._replace(bounds=Bounds(start, end))
            for claim in claims
            if (start := max(span.start, claim.bounds.start))
            < (end := min(span.end, claim.bounds.end))
        ]
        sentence = within[-1][1].sentence if within else 0
        within += [(number, claim) for claim in cut or [Claim(span, sentence, is_name=True)]]
    return within
