"""Prompt and answer → the readings that the engine must measure."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from epgs_guard.encoding import Encoder, Encoding, Generated, Rendered
from epgs_guard.engine.readings import Disturbance, Job, Reading
from epgs_guard.errors import CheckError, EmptyAnswerError, InputTooLongError, InputTypeError
from epgs_guard.maskers import Masker
from epgs_guard.masking import Mask, MaskedClaim, Unscored, apply_masker
from epgs_guard.perturbations import Perturbation
from epgs_guard.prompts import Prompt
from epgs_guard.text.spans import Bounds

# A model that wanted to open with "The film…" finds a bare right answer very unlikely. After
# these words it expects the claim alone, whatever sentence the claim came in.
FRAME = "In a word: "
MAX_FRAMED_CLAIMS = 4


@dataclass(frozen=True)
class Item:
    """What to check. Prompt and answer are as the user gave them, and may be of any type."""

    prompt: object
    answer: object
    chat: bool
    generated: Generated | None = None
    # A stream judges the answer so far from this offset on, and knows if claims came before.
    since: int | None = None
    opens: bool = True


@dataclass(frozen=True)
class Plan:
    spans: list[Bounds]  # offsets into the answer as given
    claims: list[MaskedClaim]
    # Each is a clean reading followed by its perturbed ones: of all masked tokens, and of those
    # in the opening sentence. For most answers the two are the same.
    masked: Job
    opening: Job | None
    framed: list[Reading]  # one for each of the first claims

    @property
    def jobs(self) -> list[Job]:
        extra = [self.opening] if self.opening and self.opening is not self.masked else []
        return [self.masked, *extra, *([reading] for reading in self.framed)]


class Planner:
    def __init__(self, encoder: Encoder, masker: Masker, perturbation: Perturbation) -> None:
        self._encoder = encoder
        self._masker = masker
        self._perturbation = perturbation

    def plan(self, item: Item) -> Plan | Unscored:
        encoder = self._encoder
        prompt = encoder.read(item.prompt, item.chat)
        rendered = encoder.render(prompt)
        reasoning, final = self._final_answer(rendered, item.answer)
        encode = partial(encoder.encode, answer=final, bridge=reasoning, generated=item.generated)
        encoding = encode(rendered)

        # Without its special tokens, a rendered chat reads like any other text.
        asked = encoder.special_tokens.sub("\n", prompt.text)
        since = item.since and max(item.since - len(reasoning), 0)
        mask = apply_masker(self._masker, asked, final, encoding, since)
        if not isinstance(mask, Mask):
            return mask

        copies = [(encoding, None), *self._perturbed(prompt, encoding, encode)]
        masked = opening = [_reading(copy, mask.spans, how) for copy, how in copies]
        if len(mask.opening) < len(mask.claims):
            opening = [_reading(copy, mask.opening, how) for copy, how in copies]
        to_frame = [claim.of(final) for claim in mask.opening[:MAX_FRAMED_CLAIMS]]
        framed = self._framed(rendered, reasoning, to_frame) if item.opens else []
        if item.opens and not framed:
            opening[0] = replace(opening[0], wants_state=True)
        return Plan(
            spans=[span.shifted(len(reasoning)) for span in mask.spans],
            claims=mask.claims,
            masked=masked,
            opening=opening if item.opens else None,
            framed=framed,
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

    def _perturbed(
        self, prompt: Prompt, clean: Encoding, encode: Callable[[Rendered], Encoding]
    ) -> list[tuple[Encoding, Disturbance | None]]:
        variants = self._perturbation.variants(prompt.text)
        if not variants:
            raise CheckError("A perturbation must return at least one Variant.")
        render = self._encoder.render
        return [
            (clean if text == prompt.text else encode(render(prompt.with_text(text))), disturbance)
            for text, disturbance in variants
        ]

    def _framed(self, prompt: Rendered, reasoning: str, claims: Sequence[str]) -> list[Reading]:
        lead = prompt.text + reasoning
        if lead.rstrip().endswith(":"):
            return []  # A prompt that ends in "Answer:" has set its own frame.
        bridge = reasoning + ("" if lead.endswith("\n") else "\n") + FRAME
        readings = []
        # An answer at the window's edge is judged without the frame, rather than refused.
        with suppress(InputTooLongError):
            for claim in claims:
                encoding = self._encoder.encode(prompt, claim, bridge)
                reading = _reading(encoding, [Bounds(0, len(claim))])
                readings.append(replace(reading, wants_state=True))
        return readings


def _reading(
    encoding: Encoding, spans: Sequence[Bounds], disturbance: Disturbance | None = None
) -> Reading:
    return Reading(encoding.ids, encoding.answer_start, encoding.positions(spans), disturbance)
