"""A calibration: a logistic head over features, and a threshold on its risk."""

import numpy as np
from scipy.special import expit

from epgs_guard.calibration.features import Sentence
from epgs_guard.verdict import CalibrationInfo, Result


class Term(Result):
    weight: float
    centre: float  # a feature that was not measured counts as this, its usual value


class Head(Result):
    terms: dict[str, Term]
    intercept: float
    # The feature "probe" is the hidden state's component along this direction.
    probe: list[float] | None = None

    def risk(self, sentence: Sentence) -> float:
        features = sentence.features()
        if self.probe and sentence.opening and sentence.opening.state:
            features["probe"] = float(np.dot(self.probe, sentence.opening.state))
        evidence = sum(
            term.weight * (features.get(name, term.centre) - term.centre)
            for name, term in self.terms.items()
        )
        return float(expit(self.intercept + evidence))


class Calibration(Result):
    info: CalibrationInfo
    head: Head
    model_fingerprint: str | None  # None serves any model
