"""Reading an answer's claims again, in other surroundings than their own sentence."""

from collections.abc import Sequence
from contextlib import suppress

from epgs_guard.claims.context import Context
from epgs_guard.engine.readings import Reading
from epgs_guard.errors import InputError
from epgs_guard.inputs.encoding import Encoder, Encoding, Rendered
from epgs_guard.inputs.spans import Bounds

# A model that wanted to open with "The film…" finds a bare right answer very unlikely. After
# these words it expects the claim alone, whatever sentence the claim came in.
FRAME = "In a word: "

# A wrong answer is often the famous neighbour of the right one. It follows from the question as
# easily, but the question does not follow from it.
REVERSAL = """Answer: Danube
Question: Which river flows through Vienna?

Answer: Georges Bizet
Question: Who composed the opera Carmen?

Answer: {}
Question: """


def framed(
    encoder: Encoder, prompt: Rendered, reasoning: str, claims: Sequence[str], is_cased: bool
) -> list[list[Reading]]:
    """Each claim as if it were the whole answer, and in title case too if its case says nothing."""
    lead = prompt.text + reasoning
    if lead.rstrip().endswith(":"):
        return []  # A prompt that ends in "Answer:" has set its own frame.
    bridge = reasoning + ("" if lead.endswith("\n") else "\n") + FRAME

    def alone(claim: str) -> Reading:
        encoding = encoder.encode(prompt, claim, bridge)
        return _likelihood(encoding, [Bounds(0, len(claim))], len(encoding.ids) - 1)

    readings = []
    # An answer at the window's edge is judged without the frame, rather than refused.
    with suppress(InputError):
        for claim in claims:
            spellings = dict.fromkeys([claim] if is_cased else [claim, claim.title()])
            readings.append(list(map(alone, spellings)))
    return readings


def second_look(
    encoder: Encoder, prompt: Rendered, context: Context, claims: Sequence[str]
) -> list[Reading]:
    """The question as it was asked, and as it reads after its answer. Or nothing.

    What a passage or an earlier turn has given away says nothing about the answer.
    """
    # The first word is cut into other tokens after a space than after a line break.
    words = [word for word in context.own_words() if word.start]
    if context.start >= 0 and words and not all(map(context.holds, claims)):
        before = Rendered(prompt.text[: context.start], prompt.markup[: context.start])
        leads = before, encoder.literal(REVERSAL.format(", ".join(claims)))
        with suppress(InputError):
            return [_likelihood(encoder.encode(lead, context.question), words) for lead in leads]
    return []


def _likelihood(encoding: Encoding, spans: Sequence[Bounds], *states_at: int) -> Reading:
    if not (targets := encoding.positions(spans)):
        raise InputError("The tokenizer drops these characters.")
    return Reading(encoding.ids, encoding.answer_start, targets, None, states_at, False)
