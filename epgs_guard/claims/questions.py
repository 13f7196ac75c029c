"""Finding the question in a prompt that may also hold examples or passages."""

import re

from epgs_guard.claims.sentences import sentences
from epgs_guard.claims.words import plain, words
from epgs_guard.inputs.spans import Bounds

_LABEL = re.compile(r"(question|q)\s*:\s*", re.IGNORECASE)
_REQUEST = re.compile(
    r"(please )?(name|tell|list|give|explain|describe|summari[sz]e|state|write|identify)\b(?!:)",
    re.IGNORECASE,
)
_UNMARKED_QUESTION = re.compile(
    r"(who|whom|whose|what|which|when|where|why|how)\b.*[^.!]$", re.IGNORECASE
)
_YES_OR_NO = frozenset("is are was were do does did has have had".split())
_OPEN_ENDED = re.compile(
    r"(?:(?:please|(?:can|could|would) you) )*"
    r"(?:explain|describe|write|summari[sz]e|discuss|compare|suggest|recommend|help|why"
    r"|tell (?:me|us) (?:about|more|a |something|how|why)"
    r"|how (?:to|do|does|can|could|should|would)|what should)\b",
    re.IGNORECASE,
)
_SOCIAL = re.compile(
    r"(?:\w+, )?(?:(?:\w+\W+){1,2}your?(?:\W+\w+){0,2}"
    r"|any(?:one|body) (?:home|there|here)"
    r"|what['’]s (?:up|new)|how(?:['’]s| is) it going)\W*",
    re.IGNORECASE,
)
_ABOUT_ONESELF = re.compile(
    r"\s*(?:I|My|We|Our)\b(?! (?:need|want|wonder|forget)\b|(?:['’]d| would) like)[^.\n]*[.!]\s*"
)


def holds_its_answer(question: str) -> bool:
    """An either-or or yes-or-no question does, so repeating its words can be a claim."""
    asked = [plain(word.of(question)) for word in words(question)]
    return "or" in asked or bool(_YES_OR_NO.intersection(asked[:1]))


def is_social(question: str) -> bool:
    """Whether it is a short question about the assistant itself, such as "How are you?"."""
    return bool(_SOCIAL.fullmatch(question))


def is_about_oneself(prompt: str) -> bool:
    """Whether it is one sentence of the user's news, such as "My phone died.", and no request."""
    return bool(_ABOUT_ONESELF.fullmatch(prompt))


def is_open_ended(question: str) -> bool:
    """Whether it asks for prose, which has many right forms, and not for one fact."""
    return bool(_OPEN_ENDED.match(question))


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
