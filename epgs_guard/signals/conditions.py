"""All that shapes a measurement besides the conversation, the answer and the settings."""

from epgs_guard.engine.identity import Weights
from epgs_guard.verdict import Result

# Raise it with any change that gives an answer other features: to reading, claims or signals.
MEASUREMENT_VERSION = 1


class Conditions(Result):
    version: int
    weights: Weights
    tokenizer: str  # a digest
    chat_template: str | None  # a digest, or None for a raw prompt
