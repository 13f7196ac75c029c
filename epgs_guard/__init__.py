"""A guardrail that says how likely an LLM's answer is wrong, and which words are."""

from typing import TYPE_CHECKING

from epgs_guard.errors import (
    CheckError,
    EmptyAnswerError,
    EPGSError,
    FlaggedAnswerError,
    InputError,
    InputTooLongError,
    InputTypeError,
    ModelError,
    SettingsError,
)
from epgs_guard.generation.actions import Fallback, Regenerate
from epgs_guard.verdict import Chunk, Signals, Span, Verdict

if TYPE_CHECKING:
    from epgs_guard.detector import EPGSDetector

__all__ = [
    "CheckError",
    "Chunk",
    "EPGSDetector",
    "EPGSError",
    "EmptyAnswerError",
    "Fallback",
    "FlaggedAnswerError",
    "InputError",
    "InputTooLongError",
    "InputTypeError",
    "ModelError",
    "Regenerate",
    "SettingsError",
    "Signals",
    "Span",
    "Verdict",
]


def __getattr__(name: str) -> object:
    # The detector imports torch, which takes seconds that `--help` should not wait for.
    if name == "EPGSDetector":
        from epgs_guard.detector import EPGSDetector

        return EPGSDetector
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
