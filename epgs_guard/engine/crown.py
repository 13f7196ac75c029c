"""The crown: the location's block and all above it, run with autograd but without weight gradients.

In the last block only keys and values need every position. So the model is entered twice: once
over all positions, as far as those keys and values, and once over the rows that carry loss.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd.graph import GradientEdge, get_gradient_edge
from torch.nn.utils.rnn import pad_sequence
from torch.utils.hooks import RemovableHandle

from epgs_guard.engine.anatomy import Anatomy
from epgs_guard.engine.attention import AttentionCall, Sight
from epgs_guard.engine.disturbances import Placement, disturbing
from epgs_guard.engine.hooks import EarlyExit, enter_at, inputs_of, run_until_exit, without_queries
from epgs_guard.engine.inner_products import Call, GrowingGradient, inner_products
from epgs_guard.engine.likelihood import in_pieces, most_rows, score_targets, unscaled
from epgs_guard.engine.prefix_cache import Path, keys_and_values
from epgs_guard.engine.readings import Job, Measurement, Reading, TokenScore


class Tap(NamedTuple):
    layer: nn.Module
    inputs: Tensor
    output: GradientEdge  # in place of the tensor, which can then be freed


class Crown:
    def __init__(self, anatomy: Anatomy, block: int, layers: Sequence[nn.Module]) -> None:
        self._anatomy = anatomy
        self._block = block
        self._layers = layers

    def measure(self, jobs: Sequence[Job], paths: Sequence[Path]) -> list[Measurement]:
        """`paths` has one entry for each reading of each job. All or none want a gradient."""
        readings = [reading for job in jobs for reading in job]
        if not readings[0].wants_gradient:
            return self._measure_likelihood(readings, paths)
        if len(jobs) == 1 and len(pieces := in_pieces(readings, most_rows(self._anatomy))) > 1:
            return [self._measure_in_pieces(readings, pieces, paths)]
        tokens, scales, calls = self._backpropagate(readings, paths)
        measurements, start = [], 0
        for job in jobs:
            own = slice(start, start := start + len(job))
            products = [
                inner_products(layer, [Call(a[own], b[own]) for a, b in layer_calls])
                for layer, layer_calls in calls.items()
            ]
            total = sum((part.cpu() for part in products), torch.zeros(len(job), len(job)).double())
            measurements.append(Measurement(tokens[own], unscaled(total, scales[own])))
        return measurements

    def _backpropagate(
        self, readings: Sequence[Reading], paths: Sequence[Path]
    ) -> tuple[list[list[TokenScore]], Tensor, dict[nn.Module, list[Call]]]:
        with self._tapping() as taps:
            context = self._last_block_context(readings, _hidden(paths))
            logits = self._logits(readings, *context)
        tokens, at_logits, scales = score_targets(logits, readings)
        # It has the loss's gradient, and lets the wide tensors go as soon as they are used.
        stand_in = torch.dot(logits.flatten(), at_logits.flatten())
        del context, logits, at_logits
        # Readings never attend to each other, so one backward pass keeps their gradients apart.
        gradients = torch.autograd.grad(stand_in, [tap.output for tap in taps], allow_unused=True)
        return tokens, scales, _calls(taps, gradients)

    def _measure_in_pieces(
        self, readings: Sequence[Reading], pieces: Sequence[Job], paths: Sequence[Path]
    ) -> Measurement:
        """Given its keys and values, the last block's rows are independent. A few go at a time."""
        with self._tapping() as context_taps:
            context = self._last_block_context(readings, _hidden(paths))
        cut = [tensor.detach().requires_grad_(tensor.requires_grad) for tensor in context]
        flowing = [number for number, tensor in enumerate(context) if tensor.requires_grad]
        at_cut = [torch.zeros_like(cut[number], dtype=torch.float32) for number in flowing]
        growing: dict[nn.Module, GrowingGradient] = {}
        tokens: list[list[TokenScore]] = [[] for _ in readings]

        def add(taps: Sequence[Tap], gradients: Sequence[Tensor | None]) -> None:
            for layer, calls in _calls(taps, gradients).items():
                growing.setdefault(layer, GrowingGradient(layer)).add(calls)

        for piece in pieces:
            with self._tapping() as taps:
                logits = self._logits(piece, *cut)
            scored = score_targets(logits, piece)
            _extend(tokens, scored.tokens)
            wanted: list[Any] = [
                *(cut[number] for number in flowing),
                *(tap.output for tap in taps),
            ]
            found = torch.autograd.grad(logits, wanted, scored.true_gradient(), allow_unused=True)
            del logits, scored
            for total, gradient in zip(at_cut, found, strict=False):
                total.add_(gradient)
            add(taps, found[len(flowing) :])
        if flowing:
            outputs, edges = [context[n] for n in flowing], [tap.output for tap in context_taps]
            add(context_taps, torch.autograd.grad(outputs, edges, at_cut, allow_unused=True))
        products = [gradient.inner_products().cpu() for gradient in growing.values()]
        return Measurement(tokens, torch.stack(products).sum(0).tolist())

    @torch.no_grad()
    def _measure_likelihood(
        self, readings: Sequence[Reading], paths: Sequence[Path]
    ) -> list[Measurement]:
        states = _hidden(paths)
        if self._block == len(self._anatomy.blocks) - 1:
            cached = zip(*(keys_and_values(path, self._block) for path in paths), strict=True)
            context = [states, *map(_stack_padded, cached)]
        else:
            context = self._last_block_context(readings, states)
        tokens: list[list[TokenScore]] = [[] for _ in readings]
        for piece in in_pieces(readings, most_rows(self._anatomy)):
            _extend(tokens, score_targets(self._logits(piece, *context), piece).tokens)
        return [Measurement([own], [[0.0]]) for own in tokens]

    def _last_block_context(self, readings: Sequence[Reading], states: Tensor) -> list[Tensor]:
        """The last block's input, keys and values at every position."""
        blocks = self._anatomy.blocks
        positions = torch.arange(states.shape[1])
        sight = Sight(positions[None], positions)

        def router(call: AttentionCall) -> Tensor:
            if call.depth == len(blocks) - 1:
                raise EarlyExit(call.key, call.value)
            return call.attend_causally(sight)

        placements = [
            Placement(reading, range(len(reading.inputs)), row)
            for row, reading in enumerate(readings)
        ]
        with (
            enter_at(blocks, self._block, states),
            disturbing(self._anatomy, placements, self._block),
            inputs_of(blocks[-1]) as last_input,
            without_queries(blocks[-1]),
        ):
            context = run_until_exit(
                self._anatomy.model,
                inputs_embeds=states.detach(),
                position_ids=positions[None].to(states.device),
                use_cache=False,
                router=router,
            )
        return [*last_input, *context]

    def _logits(
        self, readings: Sequence[Reading], states: Tensor, keys: Tensor, values: Tensor
    ) -> Tensor:
        """The logits at the loss rows of one reading after another."""
        last = len(self._anatomy.blocks) - 1
        positions = pad_sequence([torch.tensor(r.rows) for r in readings], batch_first=True)
        sight = Sight(positions, torch.arange(keys.shape[2]))
        positions = positions.to(states.device)
        rows = states.take_along_dim(positions[:, :, None], dim=1)
        placements = [Placement(reading, reading.rows, row) for row, reading in enumerate(readings)]
        with (
            enter_at(self._anatomy.blocks, last, rows),
            disturbing(self._anatomy, placements, last),
            self._head_without_padding(readings),
        ):
            logits: Tensor = self._anatomy.model(
                inputs_embeds=rows.detach(),
                position_ids=positions,
                use_cache=False,
                router=lambda call: call.attend(call.query, keys, values, sight),
            ).logits
        return logits.squeeze(0)

    def _head_without_padding(self, readings: Sequence[Reading]) -> RemovableHandle:
        """The head is the widest layer by far, so it gets only the real rows, as one sequence."""
        counts = torch.tensor([len(reading.targets) for reading in readings])
        is_real = torch.arange(int(counts.max())) < counts[:, None]
        head = self._anatomy.head
        if head in self._layers:  # Its tap needs a batch row for each reading.
            return head.register_forward_hook(lambda _, __, logits: logits[is_real][None])
        return head.register_forward_pre_hook(lambda _, args: (args[0][is_real][None],))

    @contextmanager
    def _tapping(self) -> Iterator[list[Tap]]:
        taps: list[Tap] = []

        def record(layer: nn.Module, args: tuple[Tensor, ...], output: Tensor) -> Tensor:
            if not output.requires_grad:  # Autograd starts here, and keeps nothing from below.
                output = output + output.new_zeros((), requires_grad=True)
            taps.append(Tap(layer, args[0].detach().to(output.device), get_gradient_edge(output)))
            return output

        with ExitStack() as stack:
            for layer in self._layers:
                stack.enter_context(layer.register_forward_hook(record))
            yield taps


def _calls(taps: Sequence[Tap], gradients: Sequence[Tensor | None]) -> dict[nn.Module, list[Call]]:
    calls = defaultdict(list)
    for tap, gradient in zip(taps, gradients, strict=True):
        if gradient is not None:
            calls[tap.layer].append(Call(tap.inputs, gradient))
    return calls


def _extend(tokens: Sequence[list[TokenScore]], more: Sequence[list[TokenScore]]) -> None:
    for own, added in zip(tokens, more, strict=True):
        own += added


def _hidden(paths: Sequence[Path]) -> Tensor:
    """The crown's first block's input, with a row for each path."""
    rows = [torch.cat([run.hidden[:length] for run, length in path]) for path in paths]
    return pad_sequence(rows, batch_first=True)


def _stack_padded(rows: Sequence[Tensor]) -> Tensor:
    """Keys or values of several readings, as one batch."""
    return pad_sequence([row[0].transpose(0, 1) for row in rows], batch_first=True).transpose(1, 2)
