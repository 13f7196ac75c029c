"""Chatter: a reply, made only of sociable words, to a message that asks for no facts."""

from collections.abc import Callable

from epgs_guard.text.questions import find_question, is_social
from epgs_guard.text.words import content_words, stem, words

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


def chatter_test(prompt: str) -> Callable[[str], bool]:
    """Tells whether a sentence of the reply to this prompt is chatter."""
    if len(prompt.split(maxsplit=MAX_PROMPT_WORDS)) > MAX_PROMPT_WORDS:
        return lambda _: False
    if (question := find_question(prompt)) and not is_social(question.of(prompt)):
        return lambda _: False
    allowed = _SOCIABLE | {stem(w.of(prompt)) for w in words(prompt) if w.of(prompt).isalpha()}

    def is_chatter(sentence: str) -> bool:
        # One word may be the answer to a task: "Opposite of bad", "Good."
        is_phrase = sentence.endswith("!") or (" " in sentence and sentence[-1] in ".?")
        said = {stem(word.of(sentence)) for word in content_words(sentence)}
        return is_phrase and said <= allowed and bool(said & _SOCIABLE or not said)

    return is_chatter
