"""Maskers choose the words of an answer that are scored."""

from collections.abc import Callable, Iterable
from typing import Protocol, runtime_checkable

from epgs_guard.claims.maskers.claims import ClaimsMasker
from epgs_guard.claims.maskers.entities import GLiNERMasker, NERMasker
from epgs_guard.claims.maskers.llm import LLMMasker
from epgs_guard.claims.maskers.whole import WholeMasker

__all__ = ["ClaimsMasker", "GLiNERMasker", "LLMMasker", "Masker", "NERMasker", "WholeMasker"]


@runtime_checkable
class Masker(Protocol):
    def spans(self, prompt: str, answer: str) -> Iterable[tuple[int, int]]:
        """Character offsets into `answer`. If there are none, the whole answer is scored.

        `prompt` is the raw prompt, or the last user turn of a chat.
        """


# Each is built from a function that continues a text with the detector's model.
NAMED: dict[str, Callable[[Callable[[str], str]], Masker]] = {
    "claims": lambda _: ClaimsMasker(),
    "ner": lambda _: NERMasker(),
    "gliner": lambda _: GLiNERMasker(),
    "llm": lambda complete: LLMMasker(complete=complete),
    "whole": lambda _: WholeMasker(),
}
