"""One answer in its conversation: all that readings are planned from."""

from collections.abc import Sequence
from dataclasses import dataclass

from epgs_guard.claims.context import Context
from epgs_guard.claims.selection import Selection
from epgs_guard.engine.readings import Disturbance, Noise, Reading
from epgs_guard.errors import InputError
from epgs_guard.inputs.encoding import Encoding
from epgs_guard.inputs.exchanges import Exchange
from epgs_guard.inputs.spans import Bounds

MAX_OPENING_CLAIMS = 4


@dataclass(frozen=True)
class Subject:
    exchange: Exchange
    selection: Selection
    context: Context
    perturbed: Sequence[tuple[Encoding, Disturbance | None]]
    is_short_answer: bool  # whether its opening sentence answers a short question

    @property
    def opening_claims(self) -> list[str]:
        """The first claims of a short answer. Any other answer has none."""
        claims = self.selection.opening[:MAX_OPENING_CLAIMS] if self.is_short_answer else []
        return [claim.bounds.of(self.exchange.answer) for claim in claims]


def with_gradient(
    encoding: Encoding, spans: Sequence[Bounds], disturbance: Disturbance | None = None
) -> Reading:
    # Noise on the prompt's end must not depend on which side of the join a space stands.
    is_at_end = isinstance(disturbance, Noise) and disturbance.last_tokens
    start = encoding.first_visible if is_at_end else encoding.answer_start
    return Reading(encoding.ids, start, encoding.positions(spans), disturbance)


def without_gradient(encoding: Encoding, spans: Sequence[Bounds], *states_at: int) -> Reading:
    if not (targets := encoding.positions(spans)):
        raise InputError("The tokenizer drops these characters.")
    return Reading(encoding.ids, encoding.answer_start, targets, None, states_at, False)
