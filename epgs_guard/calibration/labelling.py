"""Whether an answer says what a reference answer says, judged from their words alone."""

import re
import unicodedata
from collections.abc import Sequence
from difflib import SequenceMatcher
from functools import lru_cache
from itertools import pairwise

from epgs_guard.claims.words import FUNCTION_WORDS, stem

# A logistic model of people's judgements, from `python -m benchmarks.accuracy.labeller`.
INTERCEPT = -0.86
WEIGHTS = {
    "any": 0.73,
    "all": 1.24,
    "recall": 1.07,
    "precision": 0.99,
    "both_ends": 1.16,
    "other_number": -0.43,
    "negated": -0.98,
}
# A toss-up counts as wrong: a wrong answer taken for right would loosen the threshold.
MARGIN = 0.4

_NUMBER_WORDS = {
    word: str(number)
    for words in (
        "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen "
        "fifteen sixteen seventeen eighteen nineteen twenty",
        "zeroth first second third fourth fifth sixth seventh eighth ninth tenth",
    )
    for number, word in enumerate(words.split())
} | dict(zip("thirty forty fifty sixty".split(), ("30", "40", "50", "60"), strict=True))
_MONTHS = frozenset(
    "january february march april june july august september october november december".split()
)
_TERM = re.compile(r"(?:(?<!\w)-)?\d+(?:[.,]\d+)*|[^\W\d_]+")
_ALTERNATIVES = re.compile(r" or |;|\(.*?\)")
_NEGATIONS = frozenset("no not never neither nor cannot".split())


def is_correct(question: str, answer: str, references: Sequence[str]) -> bool:
    evidence = overlap(question, answer, references)
    return INTERCEPT + sum(WEIGHTS[name] * value for name, value in evidence.items()) > MARGIN


def overlap(question: str, answer: str, references: Sequence[str]) -> dict[str, float]:
    """How the answer compares with the reference that it is closest to."""
    asked, said = set(_terms(question)), _terms(answer)
    forms = [form for text in references for form in {text, *_ALTERNATIVES.split(text)}]
    wanted = [terms for terms in map(_terms, sorted(forms)) if terms]
    # A reference that only repeats the question would be met by any full sentence.
    wanted = [terms for terms in wanted if set(terms) - asked] or wanted or [[""]]
    comparisons = [_compare(asked, said, terms) for terms in wanted]
    return max(comparisons, key=lambda c: c["recall"] + c["precision"] / 2 - c["other_number"])


def _compare(asked: set[str], said: list[str], reference: list[str]) -> dict[str, float]:
    wanted = [term for term in reference if term not in asked] or reference
    new = [term for term in said if term not in asked] or said
    found = [_has(said, term) for term in wanted]
    backed = [_has(reference, term) for term in new]
    if _abbreviates(said, reference) or _abbreviates(reference, new):
        found = backed = [True]
    missed = [term for term, is_found in zip(wanted, found, strict=False) if not is_found]
    extra = [term for term, is_backed in zip(new, backed, strict=False) if not is_backed]
    # Half a name beside another half is another name. The answers that people judged hold too few
    # such slips for a weight to be fitted, but a small model makes many.
    if 2 * sum(found) <= len(found) and _swaps(said, reference, missed, extra):
        found = backed = [False]
    return {
        "any": any(found),
        "all": all(found),
        "recall": sum(found) / len(found),
        "precision": sum(backed) / max(len(backed), 1),
        "both_ends": found[0] and found[-1],
        "other_number": bool({_quantity(t) for t in missed} & {_quantity(t) for t in extra} - {""}),
        "negated": bool(_NEGATIONS.intersection(new[:3])) != bool(_NEGATIONS & set(reference)),
    }


def _swaps(said: list[str], reference: list[str], missed: list[str], extra: list[str]) -> bool:
    """Whether a word of the reference has another neighbour: "Luke Skywalker" for Anakin."""
    return any(
        (a in missed and x in extra and a != x[:1] and _alike(b, y))
        or (b in missed and y in extra and _alike(a, x))
        for a, b in pairwise(reference)
        for x, y in pairwise(said)
    )


def _terms(text: str) -> list[str]:
    folded = unicodedata.normalize("NFKD", text.casefold().replace("n't", " not"))
    bare = "".join(letter for letter in folded if not unicodedata.combining(letter))
    bare = re.sub(r"(?<=\d)(st|nd|rd|th)\b|['’]s\b|(?<=\b\w)\.(?=\w\b)(?<!\d\.)", "", bare)
    words = [_NUMBER_WORDS.get(word, word.replace(",", "")) for word in _TERM.findall(bare)]
    return [word for word in words if word not in FUNCTION_WORDS] or words


def _has(terms: Sequence[str], wanted: str) -> bool:
    return any(_alike(term, wanted) for term in terms)


@lru_cache(maxsize=4096)
def _alike(left: str, right: str) -> bool:
    """Equal but for an ending or a slip in spelling. Numbers must be equal in value."""
    if left[-1:].isdigit() or right[-1:].isdigit():
        return _trimmed(left) == _trimmed(right)
    if stem(left) == stem(right):
        return True
    is_near = min(len(left), len(right)) >= 5 and left[:3] == right[:3]
    is_near = is_near and abs(len(left) - len(right)) <= 1
    return is_near and SequenceMatcher(None, left, right).ratio() >= 0.85


def _trimmed(number: str) -> str:
    return re.sub(r"\.0+$", "", number)


def _abbreviates(short: Sequence[str], long: Sequence[str]) -> bool:
    return len(long) > 1 and "".join(term[:1] for term in long) in set(short) - set(long)


def _quantity(term: str) -> str:
    if term in _MONTHS:
        return "month"
    if re.fullmatch(r"[12]\d{3}", term):
        return "year"
    return "number" if term[-1:].isdigit() else ""
