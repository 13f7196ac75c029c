"""A guardrail that says how likely an LLM's answer is wrong, and which words are."""

from typing import TYPE_CHECKING

from epgs_guard.errors import (
    CalibrationError,
    CheckError,
    EmptyAnswerError,
    EPGSError,
    FlaggedAnswerError,
    InputError,
    InputTooLongError,
    InputTypeError,
    MissingExtraError,
    ModelError,
    SettingsError,
)
from epgs_guard.generation.actions import Fallback, Regenerate
from epgs_guard.verdict import Chunk, Citation, Sentence, Signals, Span, Verdict

if TYPE_CHECKING:
    from epgs_guard.detector import EPGSDetector
    from epgs_guard.risk.calibration import Calibration

__all__ = [
    "Calibration",
    "CalibrationError",
    "CheckError",
    "Chunk",
    "Citation",
    "EPGSDetector",
    "EPGSError",
    "EmptyAnswerError",
    "Fallback",
    "FlaggedAnswerError",
    "InputError",
    "InputTooLongError",
    "InputTypeError",
    "MissingExtraError",
    "ModelError",
    "Regenerate",
    "Sentence",
    "SettingsError",
    "Signals",
    "Span",
    "Verdict",
]


def __getattr__(name: str) -> object:
    # These import torch, which takes seconds that `--help` should not wait for.
    if name in ("Calibration", "EPGSDetector"):
        from epgs_guard import detector

        return getattr(detector, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
