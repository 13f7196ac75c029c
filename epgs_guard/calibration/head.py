"""A calibration: a logistic head over features, and a threshold on its risk."""

from scipy.special import expit

from epgs_guard.calibration.features import Features
from epgs_guard.verdict import CalibrationInfo, Result


class Head(Result):
    weights: dict[str, float]
    intercept: float

    def risk(self, features: Features) -> float:
        terms = (weight * features[name] for name, weight in self.weights.items())
        return float(expit(self.intercept + sum(terms)))


class Calibration(Result):
    info: CalibrationInfo
    head: Head
    model_fingerprint: str | None  # None serves any model
