"""Words, and which of them carry content."""

import re
import unicodedata

import regex

from epgs_guard.inputs.spans import Bounds

# Letters with their accents, and the inner marks of "3.5", "1,000", "O'Neill" and "C++".
_WORD = regex.compile(r"(?:(?<!\w)[-−](?=\d))?\w+(?:(?:['’]|(?<=\d)[.,:/](?=\d))\w+)*[+#%]*")
# In these scripts, what `_WORD` finds is a whole clause.
_WITHOUT_SPACES = regex.compile(r"[\p{Line_Break=ID}\p{Line_Break=CJ}\p{Line_Break=SA}]")
LONGEST_WORD = 64

# Numbers, negations and comparisons are left out on purpose: they are claims.
FUNCTION_WORDS = frozenset(
    """
    a about also although am an and any are as at be because been being but by can could did do
    does doing during each for from had has have having he her here hers herself him himself his
    how however i if in indeed into is it its itself just me might mine must my of on onto or our
    ours quite really she should so some such than that the their theirs them themselves then
    there therefore these they this those though thus to upon very was we well were what when
    where whereas which while who whom whose why will with would you your yours
    actually answer approximately believe called certainly commonly considered course famous
    famously generally known located named often referred simply situated sure think titled
    typically usually widely
    """.split()
)

_CLITIC = re.compile(r"'(s|re|ve|ll|d|m)$")
_ONE_AS_PRONOUN = re.compile(r"(est|er|^[Tt]h(e|is|at))$")
_INFLECTION = re.compile(r"(?<=\w{3})(ing|ed|ors?|ers?|es|s|e)$")


def words(text: str) -> list[Bounds]:
    return [Bounds(*word.span()) for word in _WORD.finditer(text)]


def unfinished_word_start(text: str) -> int:
    """Where the word begins that more text might have lengthened, or else the text's end."""
    last = _WORD.findall(text[-LONGEST_WORD:])[-1:]
    if not last or not text.endswith(last[0]):
        return len(text)
    return len(text) - len(_WITHOUT_SPACES.split(last[0])[-1])


def plain(word: str) -> str:
    """The word without case, accent encoding or clitic."""
    return _CLITIC.sub("", unicodedata.normalize("NFC", word).casefold().replace("’", "'"))


def occurs_in(phrase: str, text: str) -> bool:
    """Whether the text holds the phrase as whole words."""
    return phrase in text and bool(re.search(rf"(?<!\w){re.escape(phrase)}(?!\w)", text))


def stem(word: str) -> str:
    """Rough enough that "directs", "directed" and "director" meet."""
    return _INFLECTION.sub("", plain(word))


def content_words(sentence: str) -> list[Bounds]:
    return [word for word in words(sentence) if _has_content(word, sentence)]


def _has_content(word: Bounds, sentence: str) -> bool:
    text, before = word.of(sentence), sentence[max(word.start - 40, 0) : word.start].split()
    previous = before[-1] if before else ""
    if plain(text) == "one":
        return not _ONE_AS_PRONOUN.search(previous)
    if plain(text) not in FUNCTION_WORDS or (len(text) > 1 and text.isalpha() and text.isupper()):
        return True
    if plain(text) == "i":
        return text == "I" and previous.isalpha() and previous.istitle()  # "Elizabeth I"
    # A capital inside a sentence makes a name: "vitamin A", "The Who".
    return text[0].isupper() and text != "The" and previous[-1:].isalnum()
