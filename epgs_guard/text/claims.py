"""The phrases of an answer that add something to the question."""

import re
from typing import NamedTuple

from epgs_guard.text.questions import find_question
from epgs_guard.text.small_talk import claim_sentences
from epgs_guard.text.spans import Bounds
from epgs_guard.text.words import content_words, plain, stem, words

_WITHIN_NAME = re.compile(r"[ \-–]|\. ?| & | of (the )?")
_WITHIN_PHRASE = re.compile(r"[ \-–]")
_NAME_PARTICLES = frozenset("van von de da del di la le".split())
# Any other capitalised first word may be a name, and is safer taken for one.
_SENTENCE_OPENERS = frozenset(
    """
    According Additionally After All Based Before Both Despite Finally First Furthermore Later Many
    Moreover Most Next Now Once Over Overall People Second Several Since Today Together Yet
    """.split()
)
_YES_OR_NO = frozenset("is are was were do does did has have had".split())


class Claim(NamedTuple):
    bounds: Bounds
    sentence: int  # which of the answer's claiming sentences it stands in
    is_name: bool  # a name or a number, which has no synonym that the model might prefer


def find_claims(prompt: str, answer: str) -> list[Claim]:
    """Only the question's words count as given: a wrong answer is often copied from a passage."""
    given = _given_words(prompt)
    stems = set(map(stem, given))

    def is_given(word: str) -> bool:
        # Stemming would confuse names: "Peter" and "pet".
        return plain(word).removesuffix("s") in given if _is_name(word) else stem(word) in stems

    claims = []
    for index, sentence in enumerate(claim_sentences(prompt, answer)):
        text = sentence.of(answer)
        content = content_words(text)
        new = [w for w in content if plain(w.of(text)) not in given and not is_given(w.of(text))]
        claims += [
            Claim(phrase.shifted(sentence.start), index, _is_name(phrase.of(text)))
            for phrase in _phrases(new or content, text)
        ]
    return claims


def _given_words(prompt: str) -> set[str]:
    found = find_question(prompt)
    question = found.of(prompt) if found else ""
    given = [plain(word.of(question)) for word in words(question)]
    # An either-or or yes-or-no question holds its own answer, so its words are claims.
    if "or" in given or _YES_OR_NO.intersection(given[:1]):
        return set()
    return set(given) - {"not", "no", "yes"}


def _is_name(word: str) -> bool:
    return not word.islower() and word not in _SENTENCE_OPENERS


def _phrases(chosen: list[Bounds], sentence: str) -> list[Bounds]:
    """Join neighbouring words of a kind, so that a name does not swallow the verb beside it."""
    phrases: list[Bounds] = []
    in_name = False
    for word in chosen:
        is_name = _is_name(word.of(sentence))
        if in_name and word.of(sentence) in _NAME_PARTICLES:
            is_name = True
        gap = _WITHIN_NAME if is_name else _WITHIN_PHRASE
        if phrases and is_name == in_name and gap.fullmatch(sentence, phrases[-1].end, word.start):
            word = Bounds(phrases.pop().start, word.end)
        phrases.append(word)
        in_name = is_name
    return phrases
