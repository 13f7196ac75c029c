"""Users' examples → a calibration: labelling, fitting and conformal thresholds."""
