"""Fits a token probe: one small network for each fold, and their mean is what is shipped."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.linalg import block_diag
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

from benchmarks.grounded.cases import FOLDS, Case
from epgs_guard.engine.loading import fastest_dtype
from epgs_guard.signals.probes import MAX_INPUT, TokenProbe, reader_inputs

BATCH = 96
# A token is far likelier at fault if its label says so than the statement's odds would suggest.
TOKEN_SHIFT = 1.5
TOKEN_WEIGHT = 2
# 1 would give every set, and both classes in it, the same weight.
BALANCE = 0.3


class Recipe(NamedTuple):
    rate: float
    dropout: float
    epochs: int
    decay: float = 0.01
    width: int = 32
    only: tuple[str, ...] = ()  # the sets to fit on, if not all


class Tokens(NamedTuple):
    inputs: np.ndarray
    labels: np.ndarray


def reader_tokens(case: Case) -> Tokens:
    labels = [case.marks[start:end].any(0) for start, end in case.readout.offsets]
    return Tokens(reader_inputs(case.readout.reader), np.array(labels))


def verifier_tokens(case: Case) -> Tokens:
    judgement, places = case.readout.judgement, case.readout.statement.places
    assert judgement is not None
    labels = [case.marks[places[start:end]].any(0) for start, end in [(0, 0), *judgement.offsets]]
    return Tokens(np.asarray(judgement.states), np.array(labels))


class _Networks(nn.Module):
    """All folds' networks side by side, so that one pass over the tokens trains them all."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.inner = nn.Parameter(0.3 * torch.randn(inputs, FOLDS * width) / math.sqrt(inputs))
        self.inner_bias = nn.Parameter(torch.zeros(FOLDS * width))
        signs = torch.tensor([1.0, -1.0]).repeat(FOLDS, width // 2)[..., None].repeat(1, 1, 2)
        self.outer = nn.Parameter(signs / math.sqrt(width))
        self.outer_bias = nn.Parameter(torch.full((FOLDS, 2), -3.0))

    def forward(self, inputs: Tensor) -> Tensor:
        hidden = nn.functional.gelu((inputs @ self.inner.to(inputs)).float() + self.inner_bias)
        by_fold = hidden.view(len(inputs), FOLDS, -1)
        return torch.einsum("tfw,fwk->tfk", by_fold, self.outer) + self.outer_bias


class Table(NamedTuple):
    """For each case, its tokens' standardised inputs and their labels."""

    centre: np.ndarray
    scale: np.ndarray
    inputs: list[Tensor]
    labels: list[Tensor]

    @classmethod
    def of(cls, cases: Sequence[Case], tokens_of: Callable[[Case], Tokens]) -> "Table":
        sample = np.vstack([tokens_of(case).inputs for case in cases[::11]]).astype("f4")
        table = cls(sample.mean(0), sample.std(0) + 1e-4, [], [])
        dtype = fastest_dtype(torch.device("cpu"))
        for own in map(tokens_of, cases):
            standard = torch.tensor((own.inputs - table.centre) / table.scale)
            table.inputs.append(standard.clamp(-MAX_INPUT, MAX_INPUT).to(dtype))
            table.labels.append(torch.tensor(own.labels).float())
        return table


def fit_probe(cases: Sequence[Case], table: Table, recipe: Recipe) -> list[TokenProbe]:
    """For each fold, the probe that never saw it."""
    torch.manual_seed(0)
    centre, scale, inputs, labels = table
    weights = _weights(cases)
    wrong = torch.tensor(np.array([case.labels for case in cases])).float()
    token_weights = list(map(_token_weights, labels, wrong[:, 0]))

    networks = _Networks(len(centre), recipe.width)
    used = torch.tensor([n for n, c in enumerate(cases) if not recipe.only or c.set in recipe.only])
    weights /= weights[used].mean(0)
    batches = [
        b for _ in range(recipe.epochs) for b in used[torch.randperm(len(used))].split(BATCH)
    ]
    optimiser = torch.optim.Adam(networks.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, recipe.rate, max(len(batches), 20), pct_start=0.1
    )
    for batch in batches:
        x, y, w = (
            torch.cat([own[n] for n in batch.tolist()]) for own in (inputs, labels, token_weights)
        )
        owner = torch.repeat_interleave(torch.tensor([len(labels[n]) for n in batch.tolist()]))
        x *= nn.functional.dropout(x.new_ones(x.shape[1]), recipe.dropout)
        odds, blank = networks(x), torch.zeros(len(batch), FOLDS, 2)
        pooled = blank.index_add(0, owner, odds.clamp(max=30).exp()).add(1e-9).log()
        each = cross_entropy(odds + TOKEN_SHIFT, y[:, None].expand_as(odds), reduction="none")
        losses = cross_entropy(pooled, wrong[batch, None].expand_as(pooled), reduction="none")
        losses = losses + TOKEN_WEIGHT * blank.index_add(0, owner, each * w[:, None, None])
        loss = (losses @ torch.tensor([1, 0.5]) * weights[batch]).mean(0).sum()
        optimiser.zero_grad()
        (loss + recipe.decay * networks.inner.square().sum()).backward()
        optimiser.step()
        schedule.step()
    inner, inner_bias, outer, outer_bias = (p.detach().numpy() for p in networks.parameters())
    parts = zip(
        np.split(inner, FOLDS, 1), np.split(inner_bias, FOLDS), outer, outer_bias, strict=True
    )
    return [TokenProbe(centre, scale, *own) for own in parts]


def joined(general: TokenProbe, special: TokenProbe) -> TokenProbe:
    """One probe with all outputs of the first, and the first output of the second."""
    return general._replace(
        inner=np.hstack([general.inner, special.inner]),
        inner_bias=np.append(general.inner_bias, special.inner_bias),
        outer=block_diag(general.outer, special.outer[:, :1]),
        outer_bias=np.append(general.outer_bias, special.outer_bias[0]),
    )


def mean_probe(probes: Sequence[TokenProbe]) -> TokenProbe:
    return probes[0]._replace(
        inner=np.hstack([probe.inner for probe in probes]).astype("f2"),
        inner_bias=np.hstack([probe.inner_bias for probe in probes]),
        outer=np.vstack([probe.outer for probe in probes]) / len(probes),
        outer_bias=np.mean([probe.outer_bias for probe in probes], axis=0),
    )


def _weights(cases: Sequence[Case]) -> Tensor:
    """For each case and fold. Without any balance, a probe learns which set tends to be wrong."""
    groups = [(case.set, bool(case.labels[0])) for case in cases]
    counts = Counter(groups)
    weights = torch.tensor([counts[group] ** -BALANCE for group in groups])[:, None]
    weights = weights * (
        torch.tensor([case.fold for case in cases])[:, None] != torch.arange(FOLDS)
    )
    return weights


def _token_weights(labels: Tensor, is_wrong: Tensor) -> Tensor:
    """A token after an error has seen it, and so is neither right nor wrong."""
    marked = labels[:, 0]
    is_clean = (marked.cumsum(0) == 0) & bool(marked.any() or not is_wrong)
    return marked / marked.sum().clamp(min=1) + is_clean / len(marked)
