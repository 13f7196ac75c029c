from epgs_guard.validation import Validated


class WholeMasker(Validated):
    """Every token of the answer."""

    def spans(self, prompt: str, answer: str) -> list[tuple[int, int]]:
        return [(0, len(answer))]
