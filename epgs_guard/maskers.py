"""Maskers choose the words of an answer that are scored."""

from epgs_guard.claims.maskers import (
    ClaimsMasker,
    GLiNERMasker,
    LLMMasker,
    Masker,
    NERMasker,
    WholeMasker,
)

__all__ = ["ClaimsMasker", "GLiNERMasker", "LLMMasker", "Masker", "NERMasker", "WholeMasker"]
