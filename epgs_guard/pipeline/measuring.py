"""Prompts and answers → evidence, with each item's failure kept to itself."""

from collections.abc import Sequence
from typing import Any

from epgs_guard import perturbations
from epgs_guard.claims import maskers
from epgs_guard.claims.maskers.entities import EntityMasker
from epgs_guard.engine.engine import Engine
from epgs_guard.engine.transcript import Transcript
from epgs_guard.errors import CheckError, EPGSError
from epgs_guard.inputs.encoding import Encoder
from epgs_guard.inputs.items import Item
from epgs_guard.pipeline.plan import Plan
from epgs_guard.pipeline.planning import Planner
from epgs_guard.settings import Settings
from epgs_guard.signals.evidence import Evidence
from epgs_guard.verdict import Verdict

# Items measured in one turn at the engine. Other threads get theirs in between.
ITEMS_PER_TURN = 32
MAX_COMPLETION_TOKENS = 48

Outcome = Evidence | Verdict | EPGSError  # a verdict, if there was nothing to score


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
        self.planner = Planner(self.encoder, masker, perturbation, settings.thorough)

    def measure(self, items: Sequence[Item], transcript: Transcript | None = None) -> list[Outcome]:
        outcomes: dict[int, Outcome] = {}
        plans: dict[int, Plan] = {}
        for number, item in enumerate(items):
            try:
                plan = self.planner.plan(item)
            except Exception as error:
                outcomes[number] = _typed(error)
            else:
                if isinstance(plan, Plan):
                    plans[number] = plan
                else:
                    outcomes[number] = plan
        # Sorted, items that begin alike meet before their prefix can be evicted.
        order = sorted(plans, key=lambda number: plans[number].masked.ids)
        for start in range(0, len(order), ITEMS_PER_TURN):
            turn = order[start : start + ITEMS_PER_TURN]
            measured = self._run([plans[number] for number in turn], transcript)
            outcomes.update(zip(turn, measured, strict=True))
        return [outcomes[number] for number in range(len(items))]

    def _run(self, plans: Sequence[Plan], transcript: Transcript | None) -> list[Outcome]:
        try:
            weights, measured = self.engine.measure([plan.jobs for plan in plans], transcript)
            return [
                plan.evidence(measurements, weights)
                for plan, measurements in zip(plans, measured, strict=True)
            ]
        except Exception as error:
            if len(plans) == 1:
                return [_typed(error)]
        # Halving isolates the item at fault, and also recovers from running out of memory.
        middle = len(plans) // 2
        return self._run(plans[:middle], transcript) + self._run(plans[middle:], transcript)

    def _complete(self, text: str) -> str:
        """The rest of the line, as the model writes it."""
        ids = self.encoder.prompt_ids(self.encoder.literal(text))
        limit = min(MAX_COMPLETION_TOKENS, self.engine.window - len(ids))
        return self.encoder.decode(
            self.engine.continue_greedily(ids, limit, self.encoder.line_end_ids)
        )


def _typed(error: Exception) -> EPGSError:
    if isinstance(error, EPGSError):
        return error
    typed = CheckError(f"The check failed with {type(error).__name__}: {error}")
    typed.__cause__ = error
    return typed
