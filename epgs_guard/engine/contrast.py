"""Reading an answer with its source and without: how far does that turn each token's gradient?

At the LM head a token's gradient is (p − y) ⊗ h, so the cosine of two is the product of two
cosines, and no backward pass is needed.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity, normalize

from epgs_guard.engine.anatomy import Anatomy
from epgs_guard.engine.attention import AttentionCall, Sight, expose_attention
from epgs_guard.engine.hooks import enter_at, input_of, inputs_of
from epgs_guard.engine.likelihood import most_rows, score_rows
from epgs_guard.engine.lookback import Lookback
from epgs_guard.engine.prefix_cache import Path, keys_and_values
from epgs_guard.engine.readings import Contrast, Contrasted
from epgs_guard.errors import CheckError


class Rows(NamedTuple):
    """Of one reading: the scored tokens, and the one before them."""

    at_head: Tensor
    states: list[Tensor]


class WholeReader:
    """A full pass for each reading. It serves any architecture, and is the oracle."""

    def __init__(self, anatomy: Anatomy) -> None:
        self._anatomy = anatomy
        self._is_exposed = expose_attention(anatomy)

    @torch.no_grad()
    def contrast(self, contrasts: Sequence[Contrast]) -> list[Contrasted]:
        results = []
        for one in contrasts:
            lookback = _lookback(self._anatomy, one)
            rows = (
                self._read(one.ids, one.scored, lookback),
                self._read(one.ids_without, one.scored),
            )
            results.append(_compare(self._anatomy, one, rows, lookback, lambda: self._run([0])))
        return results

    def _read(self, ids: Sequence[int], scored: int, lookback: Lookback | None = None) -> Rows:
        with _recording_states(self._anatomy) as states:
            at_head = input_of(self._anatomy.head, lambda: self._run(ids, lookback))
        return _rows(at_head, states, slice(-scored - 1, None))

    def _run(self, ids: Sequence[int], lookback: Lookback | None = None) -> Any:
        def router(call: AttentionCall) -> Tensor:
            if lookback:
                lookback.watch(call, call.query, call.key)
            return call.attend_as_asked()

        inputs = torch.tensor([ids], device=self._anatomy.device)
        routing = {"router": router} if self._is_exposed else {}
        return self._anatomy.model(inputs, use_cache=False, **routing)


@torch.no_grad()
def contrast_after(
    anatomy: Anatomy, contrasts: Sequence[Contrast], pasts: Sequence[Path]
) -> list[Contrasted]:
    """One pass over the rows of all readings, end to end. `pasts` has what precedes each."""
    lookbacks = [_lookback(anatomy, one) for one in contrasts]
    watching = [entry for lookback in lookbacks for entry in (lookback, None)]
    readings = [(ids, one.scored + 1) for one in contrasts for ids in (one.ids, one.ids_without)]
    positions = [torch.arange(len(ids) - count, len(ids)) for ids, count in readings]
    sights = [Sight(own[None], torch.arange(int(own[-1]) + 1)) for own in positions]
    ends = list(accumulate(map(len, positions)))
    columns = list(map(slice, [0, *ends], ends))

    def router(call: AttentionCall) -> Tensor:
        outputs = []
        for own, past, sight, lookback in zip(columns, pasts, sights, watching, strict=True):
            query, (key, value) = call.query[:, :, own], keys_and_values(past, call.depth)
            key = torch.cat([key, call.key[:, :, own]], dim=2)
            value = torch.cat([value, call.value[:, :, own]], dim=2)
            if lookback:
                lookback.watch(call, query, key)
            outputs.append(call.attend(query, key, value, sight))
        return torch.cat(outputs, dim=1)

    tokens = [token for ids, count in readings for token in ids[-count:]]
    inputs = torch.tensor([tokens], device=anatomy.device)
    places = torch.cat(positions)[None].to(anatomy.device)
    run = partial(anatomy.model, use_cache=False)
    with _recording_states(anatomy) as states:
        at_head = input_of(anatomy.head, lambda: run(inputs, position_ids=places, router=router))

    def shortest_pass() -> Any:
        with enter_at(anatomy.blocks, len(anatomy.blocks) - 1, states[-1][0][:, :1]):
            return run(inputs[:, :1], router=AttentionCall.attend_as_asked)

    rows = [_rows(at_head, states, own) for own in columns]
    return [
        _compare(anatomy, one, rows[2 * number : 2 * number + 2], lookback, shortest_pass)
        for number, (one, lookback) in enumerate(zip(contrasts, lookbacks, strict=True))
    ]


def _lookback(anatomy: Anatomy, contrast: Contrast) -> Lookback:
    return Lookback(contrast, len(anatomy.blocks), anatomy.device)


@contextmanager
def _recording_states(anatomy: Anatomy) -> Iterator[list[list[Tensor]]]:
    depths = (len(anatomy.blocks) // 2, anatomy.state_block)
    with ExitStack() as stack:
        yield [stack.enter_context(inputs_of(anatomy.blocks[depth])) for depth in depths]


def _rows(at_head: Tensor, states: list[list[Tensor]], own: slice) -> Rows:
    return Rows(at_head[0, own], [found[0][0, own].flatten(1) for found in states])


def _compare(
    anatomy: Anatomy,
    contrast: Contrast,
    readings: Sequence[Rows],
    lookback: Lookback,
    any_pass: Callable[[], Any],
) -> Contrasted:
    at_head = torch.stack([rows.at_head[:-1] for rows in readings], dim=1)
    labels = torch.tensor(contrast.ids[-contrast.scored :])
    size = max(most_rows(anatomy) // 2, 1)
    pieces = []
    for some, own in zip(at_head.split(size), labels.split(size), strict=True):
        # Inside a pass, since only the model knows how it caps or scales its logits.
        inputs = (some.flatten(0, 1)[None],)
        with anatomy.head.register_forward_pre_hook(lambda _, __, given=inputs: given):
            pieces.append(_scores(any_pass().logits[0], own))
    nll, entropy, best_nll, error_norm, error_cosine = map(torch.cat, zip(*pieces, strict=True))
    hidden = at_head.float().cpu()
    states = [*readings[0].states, readings[1].states[-1]]
    found = [
        nll,
        entropy,
        best_nll,
        error_norm * hidden.norm(dim=2),
        error_cosine,
        cosine_similarity(hidden[:, 0], hidden[:, 1]),
        torch.cat([normalize(rows[1:].float()).cpu() for rows in states], dim=1),
        lookback.shares.cpu(),
        lookback.votes.cpu(),
    ]
    if not all(tensor.isfinite().all() for tensor in found):
        raise CheckError.overflow()
    return Contrasted(*(tensor.numpy() for tensor in found))


def _scores(logits: Tensor, labels: Tensor) -> list[Tensor]:
    """`logits` has two rows for each label."""
    table, errors = score_rows(logits, labels.repeat_interleave(2).to(logits.device))
    nll, entropy, _, best_nll = table.view(-1, 2, 4).unbind(2)
    errors = errors.view(len(labels), 2, -1)
    norms = errors.norm(dim=2)
    errors /= norms[..., None].clamp(min=torch.finfo(norms.dtype).tiny)
    return [nll, entropy, best_nll, norms.cpu(), torch.linalg.vecdot(*errors.unbind(1)).cpu()]
