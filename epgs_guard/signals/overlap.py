"""A statement's words and numbers that its sources lack."""

import math
import re

from epgs_guard.grounding.statements import Readout
from epgs_guard.grounding.terms import is_number, terms_of

# With a dash or one short word between them, in any language.
_NUMBER = r"(?<![\d.,:])([0-9]++(?:[.,][0-9]++)*+)(?!:\d)"
_TWO_NUMBERS = re.compile(
    rf"{_NUMBER}[^\d\s,]{{0,3}}(?:[-–到至]| [^\W\d]{{1,3}} )[^\w\s]?{_NUMBER}"
)


def overlap_features(readout: Readout) -> dict[str, float]:
    library, terms = readout.library, terms_of(readout.statement.own_text)
    cited = readout.cited_terms
    missing = {term for term in terms if not library.holds(term)}
    asked = terms_of(readout.question)
    return {
        "share_missing": len(missing) / (len(terms) + 1),
        "words_missing": math.log1p(len(missing - asked)),
        "words_only_asked": math.log1p(len(missing & asked)),
        "words_elsewhere": math.log1p(len(terms - missing - cited)),
        "number_missing": any(map(is_number, missing - asked)),
        "number_only_asked": any(map(is_number, missing & asked)),
        "number_elsewhere": any(map(is_number, terms - missing - cited)),
    } | range_features(readout.statement.own_text, missing, cited)


def range_features(text: str, missing: set[str], cited: set[str]) -> dict[str, float]:
    """Neither model can work out whether a range of the answer's own holds the cited values."""
    values = [_value(term) for term in cited if is_number(term)]
    holding = [
        any(_value(low) <= value <= _value(high) for value in values)
        for found in _TWO_NUMBERS.findall(text)
        for (low,), (high,) in [map(terms_of, found)]
        if values and {low, high} <= missing and _value(low) < _value(high)
    ]
    return {"range_holds_a_number": any(holding), "range_holds_no_number": not all(holding)}


def _value(number: str) -> float:
    return float(".".join(number.split(".")[:2]))
