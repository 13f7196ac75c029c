"""The tuned path: shared prefixes, batched readings, and no weight gradients."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np
import torch
from torch import nn
from transformers import DynamicCache

from epgs_guard.engine.anatomy import Anatomy
from epgs_guard.engine.attention import route_attention
from epgs_guard.engine.contrast import contrast_after
from epgs_guard.engine.cpu_linear import speed_up_linears
from epgs_guard.engine.crown import Crown
from epgs_guard.engine.inner_products import has_rule, is_mixture, layers_of
from epgs_guard.engine.likelihood import most_rows
from epgs_guard.engine.prefix_cache import NewRun, Path, PrefixCache, keys_and_values
from epgs_guard.engine.readings import Bundle, Contrast, Contrasted, Job, Measurement, Reading
from epgs_guard.engine.transcript import Transcript
from epgs_guard.engine.trunk import compute_runs

T = TypeVar("T")

# The tuned path needs tokens to meet only in routed attention. The tests hold each of these
# against the plain path; any other architecture takes the plain path itself.
ARCHITECTURES = frozenset(
    """
    cohere gemma gemma2 gemma3 gemma3_text glm4 gpt2 gpt_neox granite llama mistral mixtral olmo2
    olmoe phi phi3 qwen2 qwen3 qwen3_moe smollm3 starcoder2
    """.split()
)

# Large enough to keep the matrix products efficient, small enough to bound memory.
TRUNK_TOKENS = 1024
CROWN_TOKENS = 5000
CROWN_LOSS_ROWS = 128


def obstacle(anatomy: Anatomy, location: nn.Module) -> str | None:
    """Why the tuned path cannot serve this model and location, if it cannot."""
    is_stock = type(anatomy.model).__module__.startswith("transformers.models.")
    if not is_stock or anatomy.model.config.model_type not in ARCHITECTURES:
        return "untested architecture"
    rope_types = str([getattr(module, "rope_type", "") for module in anatomy.model.modules()])
    if "dynamic" in rope_types or "longrope" in rope_types:
        return "position encoding depends on the sequence's length"
    # Inside a mixture, the rows of all readings are shuffled together.
    mixtures = filter(is_mixture, anatomy.model.modules())
    is_in_mixture = any(location in set(m.modules()) - {m} for m in mixtures)
    has_rules = all(map(has_rule, layers_of(location))) and not is_in_mixture
    if anatomy.block_of(location) is None or not has_rules:
        return "no rule for the weights at this location"
    return None


class TunedPath:
    name = "tuned"

    def __init__(self, anatomy: Anatomy, location: nn.Module, cache: PrefixCache) -> None:
        route_attention(anatomy)
        speed_up_linears(anatomy.model)
        self._anatomy = anatomy
        self._cache = cache
        self.block = anatomy.block_of(location) or 0
        self._crown = Crown(anatomy, self.block, layers_of(location))

    def measure(
        self, bundles: Sequence[Bundle], transcript: Transcript | None = None
    ) -> list[Measurement]:
        """One measurement for each job of each bundle. A failure leaves the cache unusable."""
        measurements: list[Measurement] = []
        waiting = deque(bundles)
        while waiting:
            measurements += self._run_crown(*self._run_trunk(waiting, transcript))
        return measurements

    @property
    def caches_every_block(self) -> bool:
        return self.block == len(self._anatomy.blocks) - 1

    def contrast(self, contrasts: Sequence[Contrast]) -> list[Contrasted]:
        """Needs `caches_every_block`."""

        def fits(some: Sequence[Contrast]) -> bool:
            rows = 2 * sum(one.scored + 1 for one in some)
            return rows <= TRUNK_TOKENS and sum(len(one.ids) for one in some) <= CROWN_TOKENS

        results = []
        for batch in _batches(contrasts, fits):
            leads = [ids[: -one.scored] for one in batch for ids in (one.ids, one.ids_without)]
            results += contrast_after(self._anatomy, batch, self._paths_before_last(leads))
        return results

    def past_of(self, ids: Sequence[int]) -> DynamicCache | None:
        """Keys and values of all but the last token, if the trunk reaches every block."""
        if not self.caches_every_block:
            return None
        (path,) = self._paths_before_last([ids])
        past = DynamicCache(config=self._anatomy.config)
        for depth in range(self.block + 1):
            past.update(*keys_and_values(path, depth), depth)
        return past

    def _paths_before_last(self, sequences: Sequence[Sequence[int]]) -> list[Path]:
        jobs = [[Reading(tuple(ids), len(ids) - 1, targets=(len(ids) - 1,))] for ids in sequences]
        return [path for (path,) in self._run_trunk(deque([jobs]), None)[1]]

    def _run_trunk(
        self, waiting: deque[Bundle], transcript: Transcript | None
    ) -> tuple[list[Job], list[list[Path]]]:
        """Compute as many bundles as fill one pass. Returns their jobs and readings' paths."""
        cache = transcript.cache if transcript else self._cache
        jobs: list[Job] = []
        paths: list[list[Path]] = []
        new_runs: list[NewRun] = []
        while waiting and _token_count(new_runs) <= TRUNK_TOKENS // 2:
            for job in waiting.popleft():
                if transcript and job[0].states_at:
                    # A generation never reads its last token, so that needs a run of its own.
                    new_runs += cache.place(replace(job[0], states_at=()))[1]
                placed = [cache.place(reading) for reading in job]
                jobs.append(job)
                paths.append([path for path, _ in placed])
                new_runs += [new for _, added in placed for new in added]
        missing = [new for new in new_runs if not (transcript and transcript.fill(new))]
        for batch in _batches(missing, lambda runs: _token_count(runs) <= TRUNK_TOKENS):
            compute_runs(self._anatomy, self.block, batch)
        cache.admit(new.path[-1].run for new in new_runs)
        return jobs, paths

    def _run_crown(self, jobs: Sequence[Job], paths: Sequence[list[Path]]) -> list[Measurement]:
        loss_rows = min(CROWN_LOSS_ROWS, most_rows(self._anatomy))

        def fits(indices: Sequence[int]) -> bool:
            readings = [reading for index in indices for reading in jobs[index]]
            return (
                len({reading.wants_gradient for reading in readings}) == 1
                and len(readings) * max(len(r.inputs) for r in readings) <= CROWN_TOKENS
                and len(readings) * max(len(r.targets) for r in readings) <= loss_rows
            )

        measured: dict[int, Measurement] = {}
        likeness = [(job[0].wants_gradient, len(job[0].targets)) for job in jobs]
        for batch in _batches(sorted(range(len(jobs)), key=likeness.__getitem__), fits):
            own_paths = [path for index in batch for path in paths[index]]
            results = self._crown.measure([jobs[index] for index in batch], own_paths)
            for index, result in zip(batch, results, strict=True):
                measured[index] = replace(result, states=_states(jobs[index], paths[index][0]))
        return [measured[index] for index in range(len(jobs))]


def gives_states(anatomy: Anatomy, location: nn.Module) -> bool:
    """The trunk ends at the location, so it passes the state's block only if that is no higher."""
    block = anatomy.block_of(location)
    return block is None or block >= anatomy.state_block


def _token_count(new_runs: Sequence[NewRun]) -> int:
    return sum(len(new.positions) for new in new_runs)


def _states(job: Job, path: Path) -> np.ndarray | None:
    if not job[0].states_at or not len(path[0].run.states):
        return None
    states = torch.cat([run.states[:length] for run, length in path])
    return states[list(job[0].states_at)].float().cpu().numpy()


def _batches(items: Iterable[T], fits: Callable[[Sequence[T]], bool]) -> Iterator[list[T]]:
    """Consecutive items, as many together as fit, and at least one."""
    batch: list[T] = []
    for item in items:
        if batch and not fits([*batch, item]):
            yield batch
            batch = []
        batch.append(item)
    if batch:
        yield batch
