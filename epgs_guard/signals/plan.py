"""The readings that one answer needs."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

from epgs_guard.claims.selection import SelectedClaim
from epgs_guard.engine.readings import Job, Reading
from epgs_guard.inputs.spans import Bounds


@dataclass(frozen=True)
class Plan:
    spans: list[Bounds]  # offsets into the answer as given
    claims: list[SelectedClaim]
    echoes: list[bool]  # for each claim, whether it only repeats the question
    masked: Job  # a clean reading of all masked tokens, followed by its perturbed ones
    # The rest is for an opening sentence that answers a short question.
    opening: Job | None = None  # its masked tokens alone; for most answers, `masked` itself
    framed: Sequence[Sequence[Reading]] = ()  # the spellings of each of the first claims
    second_look: Sequence[Reading] = ()

    @property
    def jobs(self) -> list[Job]:
        extra = [self.opening] if self.opening and self.opening is not self.masked else []
        rereadings = [*chain(*self.framed), *self.second_look]
        return [self.masked, *extra, *([reading] for reading in rereadings)]
