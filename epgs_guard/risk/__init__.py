"""Heads, verdicts, the saved calibration format and the shipped calibrations."""
