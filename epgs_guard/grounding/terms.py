"""Words reduced so that two texts can be compared, in any language."""

import unicodedata

import regex

from epgs_guard.claims.words import FUNCTION_WORDS

# Scripts without spaces go by pairs of characters.
_TERM = regex.compile(
    r"(?P<number>\d+(?:[.,]\d+)*)|(?=(?P<pair>[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]{2})).|"
    r"(?P<word>[[\p{L}\p{M}]--[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]]{3,})",
    regex.V1,
)
_THOUSANDS = regex.compile(r"[.,](?=\d{3}(?!\d))")
STEM_LENGTH = 5


def terms_of(text: str) -> set[str]:
    found = _TERM.finditer(unicodedata.normalize("NFKC", text).casefold())
    return {
        _number(term[0]) if term["number"] else term["pair"] or term[0].rstrip("s")[:STEM_LENGTH]
        for term in found
        if term[0] not in FUNCTION_WORDS
    } - {""}


def is_number(term: str) -> bool:
    return term[0].isdigit()


def _number(digits: str) -> str:
    whole, _, fraction = _THOUSANDS.sub("", digits).replace(",", ".").partition(".")
    return f"{whole.lstrip('0') or 0}.{fraction}".rstrip("0").rstrip(".")
