"""Sources, question and answer as the model reads them: in one layout, and in parts that fit.

The app's own prompt is not used, so that its wording, its history and any reasoning cannot vouch
for an answer, and so that sources may be longer than the window.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate, groupby, pairwise
from typing import NamedTuple

from epgs_guard.engine.readings import Contrast
from epgs_guard.grounding.library import Library, Passage
from epgs_guard.inputs.encoding import Encoder, Encoding, Rendered
from epgs_guard.inputs.prompts import Prompt
from epgs_guard.inputs.spans import Bounds

# The probes have seen no longer sources, and attention costs the square of this.
PART_TOKENS = 2048
MAX_OPENING = 80
_BODY = "xmark0x"


class Part(NamedTuple):
    passages: range
    contrast: Contrast


class Layout:
    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder

    def without_sources(self, question: str, answer: str) -> Encoding:
        return self._encoder.encode(self._lead(question), answer)

    def parts(
        self, library: Library, question: str, without: Encoding, scored: range
    ) -> list[Part]:
        """`scored` are positions in `without`."""
        # The very same tokens follow each lead, so that the readings can be compared.
        answer = without.ids[without.answer_start : scored.stop]
        parts = []
        for numbers in self._groups(library.passages):
            text, starts = _joined(library.passages[numbers.start : numbers.stop])
            lead = self._lead(f"{text}\n\n{question}".rstrip())
            places = [len(self._frame[0].text) + start for start in (*starts, len(text))]
            ids, edges = self._encoder.encode_lead(lead, places, len(answer))
            contrast = Contrast((*ids, *answer), without.ids[: scored.stop], len(scored), edges)
            parts.append(Part(numbers, contrast))
        return parts

    def _groups(self, passages: Sequence[Passage]) -> Iterator[range]:
        room = min(PART_TOKENS, self._encoder.window // 2)
        text, starts = _joined(passages)
        if len(text.encode()) > room:
            _, edges = self._encoder.tokens_at(self._encoder.literal(text), [*starts, len(text)])
            first = 0
            for number in range(1, len(passages)):
                if edges[number + 1] - edges[first] > room:
                    yield range(first, first := number)
            yield range(first, len(passages))
        else:
            yield range(len(passages))

    def _lead(self, body: str) -> Rendered:
        before, after = self._frame
        return before.then(self._encoder.literal(body)).then(after)

    @cached_property
    def _frame(self) -> tuple[Rendered, Rendered]:
        """What stands before a user's turn, and between it and the answer."""
        template = self._encoder.template
        text = f"{_BODY}\nAnswer:\n"
        if template.source:
            prompt = Prompt([{"role": "user", "content": _BODY}])
            text = self._encoder.render(prompt).text
            text += template.frame(prompt, text).direct
        before, _, after = text.partition(_BODY)
        return Rendered.trusted(before), Rendered.trusted(after)


def _joined(passages: Sequence[Passage]) -> tuple[str, list[int]]:
    """The passages with all that stands between them, and where each begins."""
    pieces: list[str] = []
    for source, group in groupby(passages, key=lambda passage: passage.source):
        own = [passage.unit.bounds for passage in group]
        # Brackets and keys before a source's first value belong to it.
        start = own[0].start if own[0].start > MAX_OPENING else 0
        edges = [start, *(bounds.end for bounds in own)]
        texts = [Bounds(*pair).of(source.text) for pair in pairwise(edges)]
        pieces += ["\n\n" * bool(pieces) + texts[0].lstrip(), *texts[1:]]
    return "".join(pieces), [0, *accumulate(map(len, pieces[:-1]))]
