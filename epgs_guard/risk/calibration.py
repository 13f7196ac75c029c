"""A calibration, and its file."""

import json
import math
import os
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator
from scipy.special import expit

from epgs_guard.errors import CalibrationError
from epgs_guard.files import replacing
from epgs_guard.risk.binding import Binding, digest
from epgs_guard.risk.head import Head, riskiest_sentence
from epgs_guard.risk.report import Report
from epgs_guard.signals.evidence import MIN_NORM, Evidence
from epgs_guard.signals.features import Role
from epgs_guard.verdict import CalibrationInfo, Result

FORMAT_VERSION = 1


class Calibration(Result):
    """Turns measurements into a risk, and holds the threshold above which that is flagged."""

    format_version: Literal[1] = 1
    info: CalibrationInfo
    binding: Binding
    report: Report | None = Field(default=None, repr=False)
    # risk = logistic(slope · score + shift)
    slope: float = Field(default=1, gt=0)
    shift: float = 0
    heads: dict[Role, Head] = Field(repr=False)
    # Digests of the prompts that the heads were fitted on, which may never set a threshold.
    fitted_on: tuple[str, ...] = Field(default=(), repr=False)

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if set(self.heads) != {"answer", "prose"}:
            raise ValueError("a head is missing")
        return self

    def score(self, evidence: Evidence) -> float:
        if self.info.score == "epgs":
            return math.log(max(evidence.epgs, MIN_NORM))
        return riskiest_sentence(evidence, self.heads)[0]

    def risk(self, score: float) -> float:
        return float(expit(self.slope * score + self.shift))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the calibration as JSON. It holds no prompts or answers."""
        # One changed digit would still be JSON, so the values carry a checksum.
        content = self.model_dump(mode="json")
        try:
            with replacing(Path(path)) as draft:
                draft.write_text(json.dumps(content | {"checksum": digest(content)}) + "\n")
        except OSError as error:
            raise CalibrationError(f"Cannot write {path}: {error.strerror}.") from error

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        damaged = f"{path} is damaged, or is no calibration file. Restore it, or calibrate again."
        try:
            content = json.loads(Path(path).read_bytes())
            if (version := content["format_version"]) > FORMAT_VERSION:
                raise CalibrationError(
                    f"{path} has format version {version}, which is newer than this release reads "
                    f"({FORMAT_VERSION}). Upgrade epgs-guard."
                )
            if content.pop("checksum") != digest(content):
                raise CalibrationError(damaged)
            return cls.model_validate(content)
        except OSError as error:
            raise CalibrationError(f"Cannot read {path}: {error.strerror}.") from error
        except CalibrationError:
            raise
        except (ValueError, LookupError, TypeError) as error:
            raise CalibrationError(damaged) from error

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Draw the ROC, reliability and score plots. The file's ending chooses the format."""
        from epgs_guard.risk.plots import draw

        if not self.report:
            raise CalibrationError("Only a calibration that `calibrate` made has plots.")
        draw(self.report, self.info.threshold, Path(path))
