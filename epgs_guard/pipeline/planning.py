"""Prompt and answer → the readings that the engine must measure."""

from collections.abc import Callable
from functools import partial

from epgs_guard.claims.analysis import analyse
from epgs_guard.claims.context import Context
from epgs_guard.claims.maskers import Masker
from epgs_guard.claims.phrases import is_short_answer
from epgs_guard.claims.selection import select
from epgs_guard.engine.readings import Disturbance
from epgs_guard.errors import CheckError, EmptyAnswerError, InputTypeError
from epgs_guard.inputs.encoding import Encoder, Encoding, Rendered
from epgs_guard.inputs.items import Item
from epgs_guard.inputs.prompts import Prompt
from epgs_guard.perturbations import Perturbation
from epgs_guard.pipeline.plan import Plan
from epgs_guard.risk.verdicts import unscored_verdict
from epgs_guard.signals.catalogue import all_signals
from epgs_guard.signals.subject import Subject
from epgs_guard.verdict import Verdict


class Planner:
    def __init__(
        self, encoder: Encoder, masker: Masker, perturbation: Perturbation, thorough: bool
    ) -> None:
        self._encoder = encoder
        self._masker = masker
        self._perturbation = perturbation
        self._thorough = thorough

    def plan(self, item: Item) -> Plan | Verdict:
        encoder = self._encoder
        prompt = encoder.read(item.prompt, item.chat)
        rendered = encoder.render(prompt)
        reasoning, final = self._final_answer(rendered, item.answer)
        encode = partial(encoder.encode, answer=final, bridge=reasoning, generated=item.generated)
        encoding = encode(rendered)

        # Without its special tokens, a rendered chat reads like any other text.
        asked = encoder.special_tokens.sub("\n", prompt.text)
        since = item.since and max(item.since - len(reasoning), 0)
        analysis = analyse(asked, final, since or 0)
        sentences = [part.shifted(len(reasoning)) for part in analysis.sentences]
        selection = select(self._masker, asked, final, analysis, encoding, since is not None)
        if not selection:
            return unscored_verdict(str(item.answer), sentences)

        bounds = [part.bounds for part in analysis.sentences]
        subject = Subject(
            encoder,
            rendered,
            reasoning,
            final,
            encoding,
            selection,
            Context(rendered.text, asked),
            self._perturbed(prompt, encoding, encode) if item.perturb else [],
            item.opens and is_short_answer(asked, final, selection.opening, bounds),
        )
        is_thorough = self._thorough and item.look_again
        signals = [signal for signal in all_signals() if is_thorough or not signal.is_thorough]
        return Plan(subject, signals, str(item.answer), len(reasoning), sentences)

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
