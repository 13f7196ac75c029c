"""A calibration, and its file."""

import math
import os
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, ValidationError, model_validator
from scipy.special import expit

from epgs_guard.engine.identity import Weights
from epgs_guard.errors import CalibrationError
from epgs_guard.risk.binding import Binding
from epgs_guard.risk.head import Head, Role, riskiest, scored_sentences
from epgs_guard.risk.report import Report
from epgs_guard.risk.saved_format import damaged, read_content, write_content
from epgs_guard.settings import Settings
from epgs_guard.signals.conditions import Conditions
from epgs_guard.signals.evidence import MIN_NORM
from epgs_guard.signals.grounded import AnyEvidence
from epgs_guard.verdict import CalibrationInfo, Result


class Calibration(Result):
    """Turns measurements into a risk, and holds the threshold above which that is flagged."""

    format_version: Literal[2] = 2
    info: CalibrationInfo
    binding: Binding
    report: Report | None = Field(default=None, repr=False)
    # risk = logistic(slope · score + shift)
    slope: float = Field(default=1, gt=0)
    shift: float = 0
    heads: dict[Role, Head] = Field(repr=False)
    # Digests of the prompts that the heads were fitted on, which may never set a threshold.
    fitted_on: tuple[str, ...] = Field(default=(), repr=False)
    # If the examples held both kinds of traffic, with sources and without: the rarer one's.
    other: "Calibration | None" = Field(default=None, repr=False)

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if set(self.heads) not in ({"answer", "prose"}, {"grounded", "contradiction"}):
            raise ValueError("a head is missing")
        return self

    @property
    def with_sources(self) -> bool:
        """Whether it is for answers that rest on sources, or for those from memory."""
        return "grounded" in self.heads

    def for_traffic(self, with_sources: bool) -> "Calibration | None":
        return next((c for c in (self, self.other) if c and c.with_sources == with_sources), None)

    def mismatch(self, weights: Weights | None, settings: Settings) -> str | None:
        own = self.binding.mismatch(weights, settings, self.info.score)
        return own or (self.other.mismatch(weights, settings) if self.other else None)

    def info_under(self, conditions: Conditions) -> CalibrationInfo:
        cause = self.info.guaranteed and self.binding.difference(conditions)
        return self.info.without_guarantee(f"{cause} Calibrate again.") if cause else self.info

    def score(self, evidence: AnyEvidence) -> float:
        if self.info.score == "epgs" and self.with_sources:
            return evidence.signals.cosine  # Here it is a backed answer whose gradient turns.
        if self.info.score == "epgs":
            return math.log(max(evidence.epgs, MIN_NORM))
        return riskiest(scored_sentences(evidence, self.heads)).log_odds

    def risk(self, score: float) -> float:
        return float(expit(self.slope * score + self.shift))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the calibration as JSON. It holds no prompts or answers."""
        write_content(self.model_dump(mode="json"), Path(path))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        try:
            return cls.model_validate(read_content(Path(path)))
        except ValidationError as error:
            raise damaged(Path(path)) from error

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Draw the ROC, reliability and score plots. The file's ending chooses the format."""
        from epgs_guard.risk.plots import draw

        if not self.report:
            raise CalibrationError("Only a calibration that `calibrate` made has plots.")
        draw(self.report, self.info.threshold, Path(path))
