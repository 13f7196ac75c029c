"""Prompt and answer → the readings that the engine must measure."""

from contextlib import suppress

from epgs_guard.claims.analysis import analyse
from epgs_guard.claims.context import Context
from epgs_guard.claims.maskers import Masker
from epgs_guard.claims.phrases import is_short_answer
from epgs_guard.claims.selection import select
from epgs_guard.engine.readings import Disturbance
from epgs_guard.errors import CheckError, EmptyAnswerError
from epgs_guard.grounding.material import Material, material_of
from epgs_guard.inputs.encoding import Encoder, Encoding
from epgs_guard.inputs.exchanges import Exchange, read_answer, read_exchange
from epgs_guard.inputs.items import Item
from epgs_guard.inputs.prompts import Prompt
from epgs_guard.inputs.replies import Reply, read_reply
from epgs_guard.inputs.sources import read_sources
from epgs_guard.perturbations import Perturbation
from epgs_guard.pipeline.grounded_plan import GroundedPlan
from epgs_guard.pipeline.grounded_planning import GroundedPlanner
from epgs_guard.pipeline.plan import Plan
from epgs_guard.risk.verdicts import unscored_verdict
from epgs_guard.settings import Settings
from epgs_guard.signals.catalogue import all_signals
from epgs_guard.signals.subject import Subject
from epgs_guard.verdict import Verdict


class Planner:
    def __init__(
        self, encoder: Encoder, masker: Masker, perturbation: Perturbation, settings: Settings
    ) -> None:
        self._encoder = encoder
        self._masker = masker
        self._perturbation = perturbation
        self._settings = settings
        self._grounded = GroundedPlanner(encoder, masker)

    def plan(self, item: Item) -> Plan | GroundedPlan | Verdict:
        reply = read_reply(item.answer)
        if reply.unscored:
            return Verdict.unscored(reply.text, reply.unscored)
        prompt = item.read_prompt(self._encoder)
        if material := self._material(item, prompt):
            return self._grounded.plan(item, reply, prompt, material)
        return self._from_memory(item, reply, prompt)

    def count_tokens(self, item: Item) -> int:
        encoder, reply = self._encoder, read_reply(item.answer)
        if reply.unscored:
            return 0
        prompt = item.read_prompt(encoder)
        with suppress(EmptyAnswerError):
            if reply.text and (material := self._material(item, prompt)):
                return self._grounded.count_tokens(
                    read_answer(encoder, item, reply, prompt)[1], material
                )
            if reply.text:
                return len(read_exchange(encoder, item, reply, prompt).encoding.ids)
        return len(encoder.encode(encoder.render(item.prompt_to_answer(encoder)), reply.text).ids)

    def _material(self, item: Item, prompt: Prompt) -> Material | None:
        given = read_sources(item.sources)
        if not (given or self._settings.find_sources):
            return None
        if isinstance(prompt.content, str):  # It may be a rendered chat. Its offsets must hold.
            plain = self._encoder.special_tokens.sub(lambda t: "\n" * len(t[0]), prompt.content)
            prompt = prompt.with_text(plain)
        return material_of(prompt, given)

    def _from_memory(self, item: Item, reply: Reply, prompt: Prompt) -> Plan | Verdict:
        exchange = read_exchange(self._encoder, item, reply, prompt)
        answer, encoding = exchange.answer, exchange.encoding

        # Without its special tokens, a rendered chat reads like any other text.
        asked = self._encoder.special_tokens.sub("\n", exchange.prompt.text)
        since = max((item.since or 0) - exchange.start, 0)
        ends_in_its_text = len(reply.text) == exchange.start + len(answer)
        analysis = analyse(asked, answer, since, reply.is_cut_off and ends_in_its_text)
        sentences = [part.shifted(exchange.start) for part in analysis.sentences]
        selection = select(self._masker, asked, answer, analysis, encoding, item.since is not None)
        if not selection:
            return unscored_verdict(reply.text, sentences)

        bounds = [part.bounds for part in analysis.sentences]
        subject = Subject(
            exchange,
            selection,
            Context(exchange.rendered.text, asked),
            self._perturbed(exchange) if item.perturb else [],
            item.opens and is_short_answer(asked, answer, selection.opening, bounds),
        )
        is_thorough = self._settings.thorough and item.look_again
        signals = [signal for signal in all_signals() if is_thorough or not signal.is_thorough]
        return Plan(subject, signals, sentences)

    def _perturbed(self, exchange: Exchange) -> list[tuple[Encoding, Disturbance | None]]:
        variants = self._perturbation.variants(exchange.prompt.text)
        if not variants:
            raise CheckError("A perturbation must return at least one Variant.")
        return [(exchange.encoding_after(text), disturbance) for text, disturbance in variants]
