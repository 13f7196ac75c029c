"""The engine's front: it owns the private copies of a model, and runs one caller at a time."""

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any, NamedTuple
from weakref import WeakSet

import torch
from transformers import GenerationConfig

from epgs_guard.engine import identity, tuned
from epgs_guard.engine.anatomy import Anatomy, unwrap
from epgs_guard.engine.contrast import WholeReader
from epgs_guard.engine.eight_bit import eight_bit_layers, keep_inputs_exact
from epgs_guard.engine.locations import Location, find_module
from epgs_guard.engine.plain import PlainPath
from epgs_guard.engine.prefix_cache import PrefixCache
from epgs_guard.engine.private_copy import keep_loaded, private_copy
from epgs_guard.engine.quantised import make_differentiable
from epgs_guard.engine.readings import Bundle, Contrast, Contrasted, Measurement
from epgs_guard.engine.transcript import Transcript
from epgs_guard.logs import log

# For architectures that state no window of their own.
DEFAULT_WINDOW = 32_768


class Measured(NamedTuple):
    weights: identity.Weights  # of the model as it was measured
    measurements: list[list[Measurement]]


class _Prepared(NamedTuple):
    """All that holds only while the model stays as it is."""

    path: PlainPath | tuned.TunedPath
    is_eight_bit: bool
    idle_generators: list[Anatomy]


class Engine:
    def __init__(
        self, model: Any, location: str | Location, use_tuned_path: bool, cache_bytes: int
    ) -> None:
        self._model = unwrap(model)
        self._location = location
        self._use_tuned_path = use_tuned_path
        self._lock = threading.Lock()
        self._prepared: _Prepared | None = None
        self._model_state: list[object] = []
        self._weights: identity.Weights
        self.cache = PrefixCache(cache_bytes)

        config = self._model.config.get_text_config()
        self.window: int = getattr(config, "max_position_embeddings", None) or DEFAULT_WINDOW
        with self._exclusive():
            pass  # Builds the path now, so that a bad location fails before the first check.
        _ENGINES.add(self)

    @property
    def device(self) -> torch.device:
        return Anatomy(self._model).device

    @property
    def generation_config(self) -> Any:
        return self._model.generation_config

    def weights(self) -> identity.Weights:
        with self._exclusive():
            return self._weights

    def measure(self, bundles: Sequence[Bundle], transcript: Transcript | None = None) -> Measured:
        with self._exclusive() as prepared:
            path = prepared.path
            if isinstance(path, tuned.TunedPath) and transcript and transcript.source is path:
                flat = iter(path.measure(bundles, transcript))
            else:
                flat = iter(path.measure(bundles))
            return Measured(self._weights, [list(islice(flat, len(b))) for b in bundles])

    def contrast(self, contrasts: Sequence[Contrast]) -> tuple[identity.Weights, list[Contrasted]]:
        with self._exclusive() as prepared:
            if isinstance(prepared.path, tuned.TunedPath) and prepared.path.caches_every_block:
                return self._weights, prepared.path.contrast(contrasts)
            anatomy = Anatomy(private_copy(self._model))
            keep_inputs_exact(anatomy.model)
            return self._weights, WholeReader(anatomy).contrast(contrasts)

    @contextmanager
    def generator(self, record: bool) -> Iterator[tuple[Any, Transcript | None]]:
        """Lend a private copy to generate with, and a transcript of the states that it computes.

        Generating does not hold up checks, or other generations.
        """
        with self._exclusive() as prepared:
            path, anatomy = prepared.path, self._borrow_generator(prepared)
        anatomy.model.generation_config = self._model.generation_config
        # In these cases the states would be of lower precision than the engine's own.
        if torch.is_autocast_enabled(anatomy.device.type) or prepared.is_eight_bit:
            record = False
        try:
            if record and isinstance(path, tuned.TunedPath):
                transcript = Transcript(source=path)
                with transcript.recording(anatomy, path.block):
                    yield anatomy.model, transcript
            else:
                yield anatomy.model, None
        finally:
            prepared.idle_generators.append(anatomy)

    def continue_greedily(self, ids: Sequence[int], limit: int, stop_ids: list[int]) -> list[int]:
        """For the library's own prompts, whose examples then come from the prefix cache."""
        with self._exclusive() as prepared:
            path, anatomy = prepared.path, self._borrow_generator(prepared)
            past = path.past_of(ids) if isinstance(path, tuned.TunedPath) else None
        # The model's own configuration could turn on sampling or penalties.
        anatomy.model.generation_config = GenerationConfig(
            max_new_tokens=limit, eos_token_id=stop_ids, pad_token_id=stop_ids[0]
        )
        inputs = torch.tensor([ids], device=self.device)
        known = {} if past is None else {"past_key_values": past}
        output = anatomy.model.generate(inputs, attention_mask=torch.ones_like(inputs), **known)
        prepared.idle_generators.append(anatomy)
        return list(output[0, len(ids) :].tolist())

    def clear_cache(self) -> None:
        with self._lock:
            self.cache.clear()

    def _borrow_generator(self, prepared: _Prepared) -> Anatomy:
        idle = prepared.idle_generators
        return idle.pop() if idle else Anatomy(private_copy(self._model))

    @contextmanager
    def _exclusive(self) -> Iterator[_Prepared]:
        """Hold the lock, undo the caller's autograd modes, and follow changes to the model."""
        with (
            self._lock,
            torch.inference_mode(False),
            torch.enable_grad(),
            torch.autocast(self.device.type, enabled=False),
        ):
            state = identity.current_state(self._model)
            # Unset while at work: a failure may leave half-computed runs, or a hook on the copy.
            prepared, self._prepared = self._prepared, None
            if state != self._model_state:
                prepared = None  # Its dense layers may be the memory that is needed.
                self._weights, self._model_state = identity.weights_of(self._model), state
            prepared = prepared or self._prepare()
            yield prepared
            self._prepared = prepared

    def _prepare(self) -> _Prepared:
        self.cache.clear()
        path = self._build_path()
        self.path_name = path.name
        is_eight_bit = bool(eight_bit_layers(self._model))
        return _Prepared(path, is_eight_bit, [])

    def _build_path(self) -> PlainPath | tuned.TunedPath:
        anatomy = Anatomy(private_copy(self._model))
        location = find_module(self._location, anatomy)
        keep_loaded(location)
        keep_inputs_exact(anatomy.model)
        location = make_differentiable(anatomy, location)
        obstacle = tuned.obstacle(anatomy, location) if self._use_tuned_path else "requested"
        if obstacle is None:
            return tuned.TunedPath(anatomy, location, self.cache)
        log.info("plain_path", reason=obstacle, architecture=anatomy.config.model_type)
        # Both paths must give the same evidence, since one calibration serves both.
        return PlainPath(anatomy, location, tuned.gives_states(anatomy, location))


_ENGINES: WeakSet[Engine] = WeakSet()


def _after_fork() -> None:
    """No other thread lives on in a child: neither one that held a lock, nor OpenMP's."""
    for engine in _ENGINES:
        engine._lock = threading.Lock()
        torch.set_num_threads(1)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
