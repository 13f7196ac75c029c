"""Readings that signals ask for, and the two kinds that several of them share."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from epgs_guard.engine.readings import Job
from epgs_guard.errors import InputError
from epgs_guard.inputs.encoding import Rendered
from epgs_guard.inputs.spans import Bounds
from epgs_guard.signals.subject import Subject, with_gradient, without_gradient

# A model that wanted to open with "The film…" finds a bare right answer very unlikely. After
# these words it expects the claim alone, whatever sentence the claim came in.
CUE = "In a word: "


class Need(NamedTuple):
    """Jobs for the engine. Their results come back under the same name and keys.

    A job that several needs ask for is measured once.
    """

    name: str
    jobs: Callable[[Subject], Mapping[str, Job]]


def in_place_job(subject: Subject) -> Job:
    """All masked tokens where they stand, with the state after each claim; then the copies."""
    spans, claims = subject.selection.masked, subject.selection.claims
    claim_ends = tuple(selected.positions[-1] for selected in claims)
    return [
        replace(with_gradient(subject.exchange.encoding, spans), states_at=claim_ends),
        *(with_gradient(copy, spans, disturbance) for copy, disturbance in subject.perturbed),
    ]


def _alone(subject: Subject) -> dict[str, Job]:
    """Each claim as if it were the whole answer, and in title case too if its case says nothing."""
    exchange = subject.exchange
    lead = exchange.rendered
    if not exchange.has_foreign_reasoning:
        lead = lead.then(exchange.bridge)
    if lead.text.rstrip().endswith(":"):
        return {}  # A prompt that ends in "Answer:" is its own cue.
    lead = lead.then(Rendered.trusted(("" if lead.text.endswith("\n") else "\n") + CUE))
    opening = exchange.answer[: subject.selection.opening[-1].bounds.end]
    is_cased = not (opening.islower() or opening.isupper())

    def job(claim: str) -> Job:
        encoding = exchange.encoder.encode(lead, claim)
        return [without_gradient(encoding, [Bounds(0, len(claim))], len(encoding.ids) - 1)]

    jobs: dict[str, Job] = {}
    # An answer at the window's edge is judged without the cue, rather than refused.
    with suppress(InputError):
        for number, claim in enumerate(subject.opening_claims):
            spellings = {f"{number}": claim}
            if not is_cased:
                spellings[f"{number} titled"] = claim.title()
            jobs |= {key: job(text) for key, text in spellings.items()}
    return jobs


IN_PLACE = Need("in place", lambda subject: {"all": in_place_job(subject)})
ALONE = Need("alone", _alone)
