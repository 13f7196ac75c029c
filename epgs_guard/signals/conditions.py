"""All that shapes a measurement besides the conversation, the answer and the settings."""

from typing import Self

from epgs_guard.digests import digest
from epgs_guard.engine.identity import Weights
from epgs_guard.inputs.encoding import Encoder
from epgs_guard.verdict import Result

# Raise it with any change that gives an answer other features: to reading, claims or signals.
MEASUREMENT_VERSION = 2


class Conditions(Result):
    version: int
    weights: Weights
    tokenizer: str  # a digest
    chat_template: str | None  # a digest, or None for a raw prompt

    @classmethod
    def of(cls, weights: Weights, encoder: Encoder, is_chat: bool) -> Self:
        return cls(
            version=MEASUREMENT_VERSION,
            weights=weights,
            tokenizer=encoder.fingerprint,
            chat_template=digest(encoder.template.source) if is_chat else None,
        )
