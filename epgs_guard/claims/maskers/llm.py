import json
import re
from collections.abc import Callable

from epgs_guard.claims.questions import find_question
from epgs_guard.claims.small_talk import claiming, segments_of
from epgs_guard.inputs.spans import Bounds
from epgs_guard.validation import Validated

_TEMPLATE = """Copy from each reply the key facts that it adds to the question.

Question: "Who composed the opera Carmen?"
Reply: "Carmen was composed by Georges Bizet in 1875."
Key facts: Georges Bizet; 1875

Question: "What do pandas eat?"
Reply: "Pandas mostly eat bamboo."
Key facts: bamboo

Question: {question}
Reply: {sentence}
Key facts:"""


class LLMMasker(Validated):
    """The key facts of each sentence, as a language model copies them out.

    `complete` returns a model's continuation of a text. `masker="llm"` uses the detector's own.
    """

    complete: Callable[[str], str]

    def spans(self, prompt: str, answer: str) -> list[tuple[int, int]]:
        found = find_question(prompt)
        question = _quoted(found.of(prompt) if found else "")
        spans: list[tuple[int, int]] = []
        for sentence in claiming(segments_of(prompt, answer)):
            text = sentence.of(answer)
            reply = self.complete(_TEMPLATE.format(question=question, sentence=_quoted(text)))
            facts = [fact.strip(' ."') for fact in reply.strip().partition("\n")[0].split(";")]
            mentions = [
                Bounds(*mention.span()).shifted(sentence.start)
                for fact in filter(None, facts)
                for mention in re.finditer(rf"(?<!\w){re.escape(fact)}(?!\w)", text, re.IGNORECASE)
            ]
            # A sentence that the model copied nothing from must not go unchecked.
            spans += mentions or [sentence]
        return spans


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
