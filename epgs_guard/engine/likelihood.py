"""From logits to per-token scores, and to the loss's gradient at those logits."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import torch
from torch import Tensor

from epgs_guard.engine.anatomy import Anatomy
from epgs_guard.engine.readings import Reading, TokenScore

# A row is as wide as the vocabulary, so a CPU's cache holds only a few at a time.
ROWS_AT_ONCE = 4
SMALLEST_SCALE = 1e-30
# 64 MB in float32. Scoring holds about six tensors of that size.
LOGITS_AT_ONCE = 2**24


class Scored(NamedTuple):
    tokens: list[list[TokenScore]]  # for each reading
    # Each reading's rows are divided by its scale. A sure answer's would vanish in float16.
    gradient: Tensor
    scales: Tensor

    def true_gradient(self) -> Tensor:
        """For a piece of a long reading, whose pieces must add up."""
        counts = torch.tensor([len(tokens) for tokens in self.tokens])
        return self.gradient.mul_(self.scales.repeat_interleave(counts)[:, None].to(self.gradient))


def most_rows(anatomy: Anatomy) -> int:
    """How many rows of logits may exist at a time."""
    return max(LOGITS_AT_ONCE // int(anatomy.config.vocab_size), 1)


def in_pieces(readings: Sequence[Reading], rows: int) -> list[list[Reading]]:
    """The readings again and again, each time with the next of their targets."""
    counts = [len(reading.targets) for reading in readings]
    pieces = min(math.ceil(max(counts) / max(rows // len(readings), 1)), *counts)
    return [
        [
            replace(
                reading, targets=reading.targets[n * count // pieces : (n + 1) * count // pieces]
            )
            for reading, count in zip(readings, counts, strict=True)
        ]
        for n in range(pieces)
    ]


def unscaled(inner_products: Tensor, scales: Tensor) -> list[list[float]]:
    return list((inner_products.cpu() * scales.outer(scales)).tolist())


@torch.no_grad()
def score_targets(logits: Tensor, readings: Sequence[Reading]) -> Scored:
    """`logits` has a row for each target of each reading."""
    labels = torch.tensor([label for r in readings for label in r.labels], device=logits.device)
    table, gradient = score_rows(logits, labels)
    counts = [len(reading.targets) for reading in readings]
    doubts = -torch.expm1(-table[:, 0])
    scales = torch.stack([own.max() for own in doubts.split(counts)]).clamp(min=SMALLEST_SCALE)
    gradient /= scales.repeat_interleave(torch.tensor(counts))[:, None].to(gradient.device)
    scores = (TokenScore(nll, entropy, int(best), at) for nll, entropy, best, at in table.tolist())
    tokens = [list(islice(scores, count)) for count in counts]
    return Scored(tokens, gradient.to(logits.dtype), scales.double())


def score_rows(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """For each row: the fields of `TokenScore`, and p − y."""
    gradient = torch.empty_like(logits, dtype=torch.float32)
    at_once = ROWS_AT_ONCE if logits.is_cpu else len(logits)
    parts = (tensor.split(at_once) for tensor in (logits, labels[:, None], gradient))
    return torch.cat([_score_some(*rows) for rows in zip(*parts, strict=True)]).cpu(), gradient


def _score_some(logits: Tensor, labels: Tensor, gradient: Tensor) -> Tensor:
    """Fills in `gradient`."""
    log_probabilities = logits.log_softmax(1, dtype=torch.float32)
    probabilities = torch.exp(log_probabilities, out=gradient)
    own, (best, best_token) = log_probabilities.gather(1, labels)[:, 0], log_probabilities.max(1)
    entropy = -log_probabilities.mul_(probabilities).nansum(1)  # 0 · log 0 is 0
    # Summing the rivals keeps the digits that 1 - p would round away for a confident token.
    rivals = probabilities.scatter_(1, labels, 0).sum(1)
    gradient.scatter_(1, labels, -rivals[:, None])
    nll = torch.where(rivals < 0.5, -torch.log1p(-rivals), -own)
    return torch.stack([nll, entropy, best_token, (nll - (best - own)).clamp(min=0)], 1)
