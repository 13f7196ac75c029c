"""The paper's gradients: their length, and how far a perturbation turns them."""

import math

from epgs_guard.engine.readings import Job
from epgs_guard.signals.catalogue import Signal
from epgs_guard.signals.evidence import MIN_NORM, Observation
from epgs_guard.signals.needs import IN_PLACE, Need, in_place_job
from epgs_guard.signals.sentences import SentenceEvidence
from epgs_guard.signals.subject import Subject, with_gradient
from epgs_guard.verdict import Signals


def raw_signals(observation: Observation) -> Signals:
    products, clean = observation.inner_products, observation.tokens[0]
    norms = [math.sqrt(max(products[i][i], 0)) for i in range(len(products))]
    # As in the paper's code, the draw with the lowest score counts.
    cosine, draw = max(
        (
            (products[0][i] / (max(norms[0], MIN_NORM) * max(norms[i], MIN_NORM)), i)
            for i in range(1, len(products))
        ),
        default=(1, 0),
    )
    return Signals(
        gradient_norm=norms[0],
        perturbed_gradient_norm=norms[draw],
        cosine=min(max(cosine, -1), 1),
        nll=sum(token.nll for token in clean),
        max_nll=max(token.nll for token in clean),
        perturbed_nll=sum(token.nll for token in observation.tokens[draw]),
        entropy=sum(token.entropy for token in clean) / len(clean),
        tokens=len(clean),
    )


def _opening(subject: Subject) -> dict[str, Job]:
    """The masked tokens of a short answer's opening sentence, which mostly are all."""
    if not subject.is_short_answer:
        return {}
    opening = subject.selection.opening
    if len(opening) == len(subject.selection.claims):
        return {"opening": in_place_job(subject)}
    spans = [claim.bounds for claim in opening]
    return {"opening": [with_gradient(subject.exchange.encoding, spans)]}


OPENING = Need("opening gradient", _opening)


def _features(sentence: SentenceEvidence) -> dict[str, float]:
    if sentence.role == "prose" or not (opening := sentence.observed(OPENING).get("opening")):
        return {}
    # The norm alone grows with surprise, including surprise at mere wording.
    norm = math.sqrt(max(opening.inner_products[0][0], 0))
    error = math.hypot(*(math.expm1(-token.nll) for token in opening.tokens[0]))
    return {"gradient_per_error": math.log(max(norm, MIN_NORM) / max(error, MIN_NORM))}


SIGNAL = Signal(
    "epgs", needs=(IN_PLACE, OPENING), features=_features, numbers=("gradient_per_error",)
)
