from epgs_guard.claims.analysis import analyse
from epgs_guard.validation import Validated


class ClaimsMasker(Validated):
    """Content words that the question does not already hold. Needs no second model."""

    def spans(self, prompt: str, answer: str) -> list[tuple[int, int]]:
        return [claim.bounds for claim in analyse(prompt, answer).claims]
