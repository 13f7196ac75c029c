from epgs_guard.options import Options
from epgs_guard.text.claims import find_claims


class ClaimsMasker(Options):
    """Content words that the question does not already hold. Needs no second model."""

    def spans(self, prompt: str, answer: str) -> list[tuple[int, int]]:
        return [claim.bounds for claim in find_claims(prompt, answer)]
