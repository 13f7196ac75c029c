"""The jobs that one answer needs, and the evidence that their results make."""

from collections.abc import Iterable, Sequence

from epgs_guard.claims.small_talk import Segment
from epgs_guard.engine.identity import Weights
from epgs_guard.engine.readings import Measurement
from epgs_guard.signals.catalogue import Signal
from epgs_guard.signals.conditions import Conditions
from epgs_guard.signals.epgs import raw_signals
from epgs_guard.signals.evidence import ClaimEvidence, Evidence, Observation
from epgs_guard.signals.needs import ALONE, IN_PLACE
from epgs_guard.signals.subject import Subject


class Plan:
    def __init__(
        self, subject: Subject, signals: Iterable[Signal], sentences: list[Segment]
    ) -> None:
        self._subject, self._sentences = subject, sentences
        # Telling facts from wording takes the first two, whatever the signals are.
        needs = dict.fromkeys([IN_PLACE, ALONE, *(n for signal in signals for n in signal.needs)])
        self._asked = {
            need.name: {key: tuple(job) for key, job in need.jobs(subject).items()}
            for need in needs
        }
        self.jobs = list(dict.fromkeys(j for jobs in self._asked.values() for j in jobs.values()))
        self.masked = self.jobs[0][0]  # the clean reading of all masked tokens
        self.ids = self.masked.ids

    def evidence(self, measurements: Sequence[Measurement], weights: Weights) -> Evidence:
        """`measurements` has one entry for each of `jobs`."""
        subject, start = self._subject, self._subject.exchange.start
        encoder, is_raw = subject.exchange.encoder, isinstance(subject.exchange.prompt.content, str)
        observed = dict(zip(self.jobs, map(Observation.of, measurements), strict=True))
        index_of = {position: index for index, position in enumerate(self.masked.targets)}
        return Evidence(
            answer=subject.exchange.reply.text,
            conditions=Conditions.of(weights, encoder, is_chat=not is_raw),
            signals=raw_signals(observed[self.jobs[0]]),
            sentences=self._sentences,
            spans=[span.shifted(start) for span in subject.selection.spans],
            claims=[
                ClaimEvidence(
                    bounds=claim.bounds.shifted(start),
                    span=span,
                    sentence=claim.sentence,
                    is_name=claim.is_name,
                    is_echo=subject.context.is_echo(claim.bounds.of(subject.exchange.answer)),
                    tokens=[index_of[position] for position in positions],
                )
                for claim, span, positions in subject.selection.claims
            ],
            is_short_answer=subject.is_short_answer,
            has_foreign_reasoning=subject.exchange.has_foreign_reasoning,
            observations={
                name: {key: observed[job] for key, job in jobs.items()}
                for name, jobs in self._asked.items()
            },
        )
