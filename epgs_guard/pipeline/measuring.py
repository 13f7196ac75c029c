"""Prompts and answers → evidence, with each item's failure kept to itself."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

from epgs_guard import perturbations
from epgs_guard.claims import maskers
from epgs_guard.claims.maskers.entities import EntityMasker
from epgs_guard.engine.engine import Engine
from epgs_guard.engine.transcript import Transcript
from epgs_guard.errors import CheckError, EPGSError, ModelError
from epgs_guard.inputs.encoding import Encoder
from epgs_guard.inputs.items import Item
from epgs_guard.pipeline.cross_reading import cross_read
from epgs_guard.pipeline.grounded_plan import GroundedPlan
from epgs_guard.pipeline.plan import Plan
from epgs_guard.pipeline.planning import Planner
from epgs_guard.settings import Settings
from epgs_guard.signals.grounded import AnyEvidence
from epgs_guard.signals.probes import probes_for
from epgs_guard.verdict import Verdict

# Items measured in one turn at the engine. Other threads get theirs in between.
ITEMS_PER_TURN = 32
MAX_COMPLETION_TOKENS = 48

Outcome = AnyEvidence | Verdict | EPGSError  # a verdict, if there was nothing to score
P = TypeVar("P", Plan, GroundedPlan)


class Measurer:
    def __init__(
        self, model: Any, tokenizer: Any, settings: Settings, engine: Engine | None = None
    ) -> None:
        """An `engine` is another measurer's, for the same model and location."""
        self.settings = settings
        self.engine = engine or Engine(
            model, settings.location, settings.engine == "tuned", settings.cache_bytes
        )
        self.encoder = Encoder(tokenizer, self.engine.window)
        masker, perturbation = settings.masker, settings.perturbation
        if isinstance(masker, str):
            masker = maskers.NAMED[masker](self._complete)
        if isinstance(masker, EntityMasker):
            masker = masker.on(self.engine.device)
        if isinstance(perturbation, str):
            perturbation = perturbations.NAMED[perturbation](self._complete)
        self.planner = Planner(self.encoder, masker, perturbation, settings)

    def measure(self, items: Sequence[Item], transcript: Transcript | None = None) -> list[Outcome]:
        outcomes: dict[int, Outcome] = {}
        plans: dict[int, Plan] = {}
        grounded: dict[int, GroundedPlan] = {}
        for number, item in enumerate(items):
            try:
                plan = self.planner.plan(item)
            except Exception as error:
                outcomes[number] = _typed(error)
            else:
                if isinstance(plan, Plan):
                    plans[number] = plan
                elif isinstance(plan, GroundedPlan):
                    grounded[number] = plan
                else:
                    outcomes[number] = plan
        outcomes.update(_in_turns(plans, partial(self._from_memory, transcript=transcript)))
        outcomes.update(_in_turns(grounded, self._against_sources))
        return [outcomes[number] for number in range(len(items))]

    def _from_memory(self, plans: Sequence[Plan], transcript: Transcript | None) -> list[Outcome]:
        weights, measured = self.engine.measure([plan.jobs for plan in plans], transcript)
        return [plan.evidence(own, weights) for plan, own in zip(plans, measured, strict=True)]

    def _against_sources(self, plans: Sequence[GroundedPlan]) -> list[Outcome]:
        verifier = self.settings.verifier
        weights, read = cross_read([plan.reading for plan in plans], self.engine, verifier)
        probes = probes_for(weights, verifier)
        return [plan.evidence(own, weights, probes) for plan, own in zip(plans, read, strict=True)]

    def _complete(self, text: str) -> str:
        """The rest of the line, as the model writes it."""
        ids = self.encoder.prompt_ids(self.encoder.literal(text))
        limit = min(MAX_COMPLETION_TOKENS, self.engine.window - len(ids))
        return self.encoder.decode(
            self.engine.continue_greedily(ids, limit, self.encoder.line_end_ids)
        )


def _in_turns(
    plans: Mapping[int, P], run: Callable[[Sequence[P]], list[Outcome]]
) -> Iterator[tuple[int, Outcome]]:
    # Sorted, items that begin alike meet before their prefix can be evicted.
    order = sorted(plans, key=lambda number: plans[number].ids)
    for start in range(0, len(order), ITEMS_PER_TURN):
        turn = order[start : start + ITEMS_PER_TURN]
        yield from zip(turn, _isolating([plans[number] for number in turn], run), strict=True)


def _isolating(plans: Sequence[P], run: Callable[[Sequence[P]], list[Outcome]]) -> list[Outcome]:
    try:
        return run(plans)
    except Exception as error:
        # A model that cannot be loaded is no item's fault, and is slow to try again.
        if len(plans) == 1 or isinstance(error, ModelError):
            return [_typed(error)] * len(plans)
    # Halving isolates the item at fault, and also recovers from running out of memory.
    middle = len(plans) // 2
    return _isolating(plans[:middle], run) + _isolating(plans[middle:], run)


def _typed(error: Exception) -> EPGSError:
    if isinstance(error, EPGSError):
        return error
    typed = CheckError(f"The check failed with {type(error).__name__}: {error}")
    typed.__cause__ = error
    return typed
