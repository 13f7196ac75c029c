"""Which of a statement's passages speak of its most doubtful words."""

import numpy as np

from epgs_guard.grounding.statements import Readout
from epgs_guard.grounding.terms import is_number, terms_of
from epgs_guard.verdict import Citation

MAX_CITATIONS = 3
# In log-odds. A token that is this much less doubtful than the worst counts 1/e as much.
SHARPNESS = 1.5
AROUND_THE_DOUBT = (3, 6)  # characters before and after


def citations_for(readout: Readout, relief: np.ndarray) -> tuple[Citation, ...]:
    """The weights are those of a conditional logit, fitted to the model-written twins."""
    statement = readout.statement
    passages = [readout.library.passages[number] for number in readout.passages]
    terms, said = [passage.terms for passage in passages], terms_of(statement.text)
    scores = (
        1.7 * _attention_before_doubt(readout, relief)
        + 1.7 * _shares_of(said, terms)
        + 2.3 * _shares_of(terms_of(readout.question), terms)
        + 3.5 * np.array([len(own & said) / (len(own) + 0.1) for own in terms])
        # A passage that the statement repeats in full cannot be the one that differs.
        - 2.0 * np.array([own <= said for own in terms])
        - 0.3 * np.log1p(np.arange(len(terms)))
    )
    if _doubts_a_number(readout, relief):
        scores += 2.0 * np.array([any(map(is_number, own - said)) for own in terms])
    return tuple(passages[n].citation for n in np.argsort(-scores, stable=True)[:MAX_CITATIONS])


def _attention_before_doubt(readout: Readout, relief: np.ndarray) -> np.ndarray:
    """Just before a word, the model looks at what it expects there."""
    bounds, votes = readout.statement.bounds, readout.reader.votes
    own = (token.within(bounds).shifted(-bounds.start) for token in readout.offsets[1:])
    doubts = np.exp(-np.array([relief[a:b].min(initial=99) for a, b in own]) / SHARPNESS)
    return _normalised(doubts @ (votes / (votes.sum(1, keepdims=True) + 0.3))[:-1])


def _shares_of(wanted: set[str], terms: list[set[str]]) -> np.ndarray:
    holds = np.array([[term in own for own in terms] for term in wanted]).reshape(-1, len(terms))
    return _normalised((holds / holds.sum(1, keepdims=True).clip(1)).sum(0))


def _doubts_a_number(readout: Readout, relief: np.ndarray) -> bool:
    statement, (before, after) = readout.statement, AROUND_THE_DOUBT
    worst = statement.bounds.start + int(relief.argmin())
    near = range(max(worst - before, 0), worst + after)
    return any(
        c.isdigit() and p in near for c, p in zip(statement.text, statement.places, strict=True)
    )


def _normalised(values: np.ndarray) -> np.ndarray:
    return np.asarray(values / (values.sum() + 1e-6))
