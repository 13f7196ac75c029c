"""What an answer with sources needs read, and the evidence that the readouts make."""

from collections.abc import Sequence
from dataclasses import dataclass

from epgs_guard.claims.small_talk import Segment
from epgs_guard.engine.identity import Weights
from epgs_guard.grounding.statements import Readout
from epgs_guard.inputs.encoding import Encoder
from epgs_guard.inputs.spans import Bounds, overlapping
from epgs_guard.pipeline.cross_reading import CrossReading
from epgs_guard.signals.conditions import Conditions
from epgs_guard.signals.grounded import GroundedEvidence, grounded_sentence
from epgs_guard.signals.probes import Probes
from epgs_guard.signals.withheld import withheld_signals


@dataclass(frozen=True)
class GroundedPlan:
    """Offsets are into the final answer, which begins at `start` of `text`."""

    encoder: Encoder
    text: str
    start: int
    sentences: list[Segment]
    spans: list[Bounds]
    reading: CrossReading

    @property
    def ids(self) -> tuple[int, ...]:
        return self.reading.parts[0].contrast.ids

    def evidence(
        self, readouts: Sequence[Readout], weights: Weights, probes: Probes
    ) -> GroundedEvidence:
        masked = [
            (
                one.reader,
                [n for n, token in enumerate(one.offsets) if overlapping(self.spans, token)],
            )
            for one in readouts
        ]
        statements = (grounded_sentence(readout, probes) for readout in readouts)
        return GroundedEvidence(
            answer=self.text,
            conditions=Conditions.of(weights, self.encoder, bool(self.encoder.template.source)),
            signals=withheld_signals(masked),
            sentences=[part.shifted(self.start) for part in self.sentences],
            spans=[span.shifted(self.start) for span in self.spans],
            statements=[one._replace(bounds=one.bounds.shifted(self.start)) for one in statements],
        )
