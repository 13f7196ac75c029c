"""Prompt and answer → the readings that the engine must measure."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from epgs_guard.claims.context import Context
from epgs_guard.claims.maskers import Masker
from epgs_guard.claims.phrases import is_short_answer
from epgs_guard.claims.selection import Selection, apply_masker
from epgs_guard.engine.readings import Disturbance, Reading
from epgs_guard.errors import CheckError, EmptyAnswerError, InputTypeError
from epgs_guard.inputs.encoding import Encoder, Encoding, Rendered
from epgs_guard.inputs.items import Item
from epgs_guard.inputs.prompts import Prompt
from epgs_guard.inputs.spans import Bounds
from epgs_guard.perturbations import Perturbation
from epgs_guard.signals.plan import Plan
from epgs_guard.signals.rereading import framed, second_look
from epgs_guard.verdict import Unscored

MAX_FRAMED_CLAIMS = 4


class Planner:
    def __init__(
        self, encoder: Encoder, masker: Masker, perturbation: Perturbation, thorough: bool
    ) -> None:
        self._encoder = encoder
        self._masker = masker
        self._perturbation = perturbation
        self._thorough = thorough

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
        if not isinstance(mask, Selection):
            return mask

        claim_ends = tuple(masked.positions[-1] for masked in mask.claims)
        perturbed = self._perturbed(prompt, encoding, encode) if item.perturb else []
        context = Context(rendered.text, asked)
        plan = Plan(
            spans=[span.shifted(len(reasoning)) for span in mask.spans],
            claims=mask.claims,
            echoes=[context.is_echo(masked.claim.bounds.of(final)) for masked in mask.claims],
            masked=[
                replace(_reading(encoding, mask.spans), states_at=claim_ends),
                *(_reading(copy, mask.spans, how) for copy, how in perturbed),
            ],
        )
        if not (item.opens and is_short_answer(asked, final, mask.opening)):
            return plan

        opening = [_reading(encoding, [claim.bounds for claim in mask.opening])]
        claims = [claim.bounds.of(final) for claim in mask.opening[:MAX_FRAMED_CLAIMS]]
        text = final[: mask.opening[-1].bounds.end]
        is_cased = not (text.islower() or text.isupper())
        looks_again = self._thorough and item.look_again
        return replace(
            plan,
            opening=opening if len(mask.opening) < len(mask.claims) else plan.masked,
            framed=framed(encoder, rendered, reasoning, claims, is_cased),
            second_look=second_look(encoder, rendered, context, claims) if looks_again else [],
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


def _reading(
    encoding: Encoding, spans: Sequence[Bounds], disturbance: Disturbance | None = None
) -> Reading:
    return Reading(encoding.ids, encoding.answer_start, encoding.positions(spans), disturbance)
