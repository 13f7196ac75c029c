from epgs_guard.options import Options


class WholeMasker(Options):
    """Every token of the answer."""

    def spans(self, prompt: str, answer: str) -> list[tuple[int, int]]:
        return [(0, len(answer))]
