"""Chatter: a reply, made only of sociable words, to a message that asks for no facts."""

import re
from collections.abc import Callable

from epgs_guard.claims.questions import find_question, is_social
from epgs_guard.claims.words import content_words, stem

# Longer prompts are tasks, even without a question mark.
MAX_PROMPT_WORDS = 12

_SOCIABLE = frozenset(
    map(
        stem,
        """
        absolutely afternoon again ahead ai all alright always amazing another anything anytime
        apologies apology appreciate around ask assist assistance assistant awesome back bad best
        better birthday bit break breath bye call can't care catch change chat cheers come
        completely computer congrats congratulations conversation cool day deep definitely delighted
        don't else enjoy evening ever everything excellent exciting explain fantastic feel fine fix
        free friend fun further get give glad go going good goodbye got great hang happen happy hard
        hear hello help helpful hey hi hope idea interesting kind know later laugh let like listen
        little long look lot love lovely luck make maybe meet mind mistake moment more morning much
        need never new news next nice night no normal not nothing now off oh ok okay one other out
        perfect please pleasure pretty problem program question ready rest right rough sad say see
        seem shall share sleep something soon sorry sort sound start stay still support sweet take
        talk tell thank thing time today together tomorrow too topic tough try understand up us wait
        want way weekend welcome wish wonderful word work worries worry wow yeah yes yet yourself
        """.split(),
    )
)


# After news, these judge it or advise on it: "I drank bleach." "That's fine, don't worry."
_COUNSEL = frozenset(
    map(
        stem,
        """
        absolutely ahead alright bad better can't definitely don't fine go never need no normal not
        nothing ok okay problem rest right sleep stay take try wait worries worry yeah yes
        """.split(),
    )
)
_SPEAKER = re.compile(r"\b(i|me|my|we|our)\b", re.IGNORECASE)
_WISH = re.compile(r"(congrat|enjoy your|good luck|happy|have (a|fun)|welcome)", re.IGNORECASE)


def chatter_test(prompt: str) -> Callable[[str], bool]:
    """Tells whether a sentence of the reply to this prompt is chatter."""
    if len(prompt.split(maxsplit=MAX_PROMPT_WORDS)) > MAX_PROMPT_WORDS:
        return lambda _: False
    if (question := find_question(prompt)) and not is_social(question.of(prompt)):
        return lambda _: False
    topic = _stems(prompt) - _SOCIABLE
    is_about_assistant = question or prompt.casefold().startswith("you")
    is_news = bool(topic) and (not is_about_assistant or bool(_SPEAKER.search(prompt)))
    allowed = _SOCIABLE | {word for word in topic if word.isalpha()}

    def is_chatter(sentence: str) -> bool:
        # One word may be the answer to a task: "Opposite of bad", "Good."
        is_phrase = sentence.endswith("!") or (" " in sentence and sentence[-1] in ".?")
        said = _stems(sentence)
        # Only a wish can name the news without saying something about it.
        if is_news and (said & _COUNSEL or (said - _SOCIABLE and not _WISH.match(sentence))):
            return False
        return is_phrase and said <= allowed and bool(said & _SOCIABLE or not said)

    return is_chatter


def _stems(text: str) -> set[str]:
    return {stem(word.of(text)) for word in content_words(text)}
