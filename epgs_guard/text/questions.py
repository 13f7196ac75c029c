"""Finding the question in a prompt that may also hold examples or passages."""

import re

from epgs_guard.text.spans import Bounds, sentences

_LABEL = re.compile(r"(question|q)\s*:\s*", re.IGNORECASE)
_REQUEST = re.compile(
    r"(please )?(name|tell|list|give|explain|describe|state|write|identify)\b(?!:)", re.IGNORECASE
)
_UNMARKED_QUESTION = re.compile(
    r"(who|whom|whose|what|which|when|where|why|how)\b.*[^.!]$", re.IGNORECASE
)


def find_question(prompt: str) -> Bounds | None:
    """The last sentence that asks something, or the last line labelled as a question."""
    for line in reversed(list(re.finditer(".+", prompt))):
        if label := _LABEL.match(line[0]):
            return Bounds(line.start() + label.end(), line.end())
        asking = [sentence for sentence in sentences(line[0]) if _asks(sentence.of(line[0]))]
        if asking:
            return asking[-1].shifted(line.start())
    return None


def _asks(sentence: str) -> bool:
    return (
        sentence.rstrip("\"'”’)").endswith(("?", "？"))
        or bool(_REQUEST.match(sentence))
        or bool(_UNMARKED_QUESTION.match(sentence))
    )
