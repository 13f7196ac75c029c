"""Sources and an answer → what must be read of them."""

from functools import lru_cache

from epgs_guard.claims.analysis import analyse
from epgs_guard.claims.maskers import Masker
from epgs_guard.claims.phrases import find_claims
from epgs_guard.claims.selection import select
from epgs_guard.claims.small_talk import Segment, claiming
from epgs_guard.grounding.layout import Layout
from epgs_guard.grounding.library import Library
from epgs_guard.grounding.material import Material
from epgs_guard.grounding.records import records
from epgs_guard.inputs.encoding import Encoder
from epgs_guard.inputs.exchanges import read_answer
from epgs_guard.inputs.items import Item
from epgs_guard.inputs.prompts import Prompt
from epgs_guard.inputs.replies import Reply
from epgs_guard.inputs.spans import overlapping, tidy
from epgs_guard.pipeline.cross_reading import CrossReading
from epgs_guard.pipeline.grounded_plan import GroundedPlan
from epgs_guard.risk.verdicts import unscored_verdict
from epgs_guard.verdict import Verdict


class GroundedPlanner:
    def __init__(self, encoder: Encoder, masker: Masker) -> None:
        self._encoder, self._masker = encoder, masker
        self._layout = Layout(encoder)
        # A stream's sentences, and neighbours in a batch, mostly share their sources.
        self._library = lru_cache(maxsize=1)(Library)

    def plan(
        self, item: Item, reply: Reply, prompt: Prompt, material: Material
    ) -> GroundedPlan | Verdict:
        start, answer = read_answer(self._encoder, item, reply, prompt)
        question, since = material.question, max((item.since or 0) - start, 0)
        is_cut_off = reply.is_cut_off and len(reply.text) == start + len(answer)
        # "It is completely free." looks like chatter, and real chatter passes these heads anyway.
        analysis = analyse(question, answer, since, is_cut_off, may_chatter=False)
        sentences = [_with_records_scored(part, answer) for part in analysis.sentences]
        # A cut-off word is not held against the answer.
        answer = answer[: analysis.judged.end]
        judged = tidy((bounds.within(analysis.judged) for bounds in claiming(sentences)), answer)
        library = self._library(material.sources)
        reading = judged and CrossReading(self._layout, library, question, answer, judged)
        if not (reading and reading.statements):
            return unscored_verdict(reply.text, [part.shifted(start) for part in sentences])

        # Words of the question are claims too, since its premise may be false.
        claims = find_claims("", answer, judged, len(answer))
        analysis = analysis._replace(sentences=sentences, claims=claims)
        selection = select(self._masker, question, answer, analysis, reading.encoding, True)
        stated = [statement.bounds for statement in reading.statements]
        spans = [span for span in selection.spans if overlapping(stated, span)] if selection else []
        # A statement in which the masker finds nothing must still be able to carry a flag.
        spans = sorted([*spans, *(bounds for bounds in stated if not overlapping(spans, bounds))])
        return GroundedPlan(self._encoder, reply.text, start, sentences, spans, reading)

    def count_tokens(self, answer: str, material: Material) -> int:
        """Each source counts once, though the answer is read again after each part of them."""
        texts = self._encoder.literal("\n\n".join(source.text for source in material.sources))
        rest = self._layout.without_sources(material.question, answer)
        return len(self._encoder.tokens_at(texts, [])[0]) + len(rest.ids)


def _with_records_scored(part: Segment, answer: str) -> Segment:
    """A block of JSON is no program, and its values can be held against a source."""
    fence, _, body = part.bounds.of(answer).partition("\n")
    first = next(records(body), None)
    is_record = "```" in fence and first and not body[: first[0].start].strip()
    return part._replace(unscored=None) if is_record else part
