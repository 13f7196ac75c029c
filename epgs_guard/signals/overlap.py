"""A statement's words and numbers that its sources lack."""

import math

from epgs_guard.grounding.statements import Readout
from epgs_guard.grounding.terms import is_number, terms_of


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
    }
