"""The phrases of an answer that add something to the question."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from epgs_guard.claims.questions import (
    find_question,
    holds_its_answer,
    is_about_oneself,
    is_open_ended,
    is_social,
)
from epgs_guard.claims.words import content_words, plain, stem, words
from epgs_guard.inputs.spans import Bounds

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
_FEW_CLAIMS = 2


class Claim(NamedTuple):
    bounds: Bounds
    sentence: int  # which of the answer's claiming sentences it stands in
    is_name: bool  # a name or a number, which has no synonym that the model might prefer


def find_claims(prompt: str, answer: str, sentences: Sequence[Bounds], end: int) -> list[Claim]:
    """Only the question's words count as given: a wrong answer is often copied from a passage.

    Words from `end` on are left out.
    """
    given = _given_words(prompt)
    stems = set(map(stem, given))

    def is_given(word: str) -> bool:
        # Stemming would confuse names: "Peter" and "pet".
        return plain(word).removesuffix("s") in given if _is_name(word) else stem(word) in stems

    claims = []
    for index, sentence in enumerate(sentences):
        text = sentence.of(answer)
        content = [word for word in content_words(text) if sentence.start + word.start < end]
        new = [w for w in content if plain(w.of(text)) not in given and not is_given(w.of(text))]
        # A sentence that breaks off has not yet merely repeated the question.
        chosen = new if sentence.end > end else new or content
        claims += [
            Claim(phrase.shifted(sentence.start), index, _is_name(phrase.of(text)))
            for phrase in _phrases(chosen, text)
        ]
    return claims


def is_short_answer(
    prompt: str, answer: str, opening: Sequence[Claim], sentences: Sequence[Bounds]
) -> bool:
    """Whether the sentence of these claims gives one fact that the prompt calls for."""
    question = found.of(prompt) if (found := find_question(prompt)) else ""
    if is_social(question):
        return False
    if question and not is_open_ended(question):
        return True
    # "Capital of Peru" and "How do I say dog in French?" call for one fact too.
    first = opening[0].bounds
    sentence = next((s for s in sentences if s.end > first.start), first)
    if sentence.of(answer).endswith("!") or len(opening) > _FEW_CLAIMS:
        return False
    # After the user's news, a phrase is sympathy: "How annoying."
    longest = 1 if is_about_oneself(prompt) else len(words(first.of(answer))) + 1
    is_bare = len(words(sentence.of(answer))) <= longest
    # Any word has a capital at the start of a sentence.
    names = (
        c
        for c in opening
        if c.is_name
        and c.bounds.of(answer) != "I"
        and (c.bounds.start > sentence.start or " " in c.bounds.of(answer))
    )
    return (is_bare and len(opening) == 1) or (not question and any(names))


def _given_words(prompt: str) -> set[str]:
    found = find_question(prompt)
    question = found.of(prompt) if found else ""
    if holds_its_answer(question):
        return set()
    return {plain(word.of(question)) for word in words(question)} - {"not", "no", "yes"}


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
