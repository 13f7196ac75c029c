"""A scan's batches, checked on a Ray cluster. Ray does all scheduling and retrying."""

import json
import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from importlib import import_module
from typing import Any

import pyarrow

from epgs_guard import CheckError, SettingsError, Verdict
from epgs_guard.extending import KEY, needing_extra

from .actor import PackedBatchActor

LOCAL = "local"


def run_on_ray(
    batches: Iterable[Mapping[str, Any]],
    address: str,
    actors: int | None,
    detector_options: Mapping[str, Any],
) -> Iterator[list[Verdict]]:
    """The verdicts for each set of `check_batch`'s arguments, in order.

    Without `actors`, there is one for each GPU, or else for each machine.
    """
    with _connected(address) as ray:
        # Blocks wait in Ray's object store, which spills to disk.
        packed = (pyarrow.table({"arguments": [_as_json(batch)]}) for batch in batches)
        dataset = ray.data.from_arrow_refs([ray.put(table) for table in packed])
        dataset.context.execution_options.preserve_order = True
        dataset.context.enable_progress_bars = False
        size, resources = _pool(
            [node["Resources"] for node in ray.nodes() if node["Alive"]], actors
        )
        checked = dataset.map_batches(
            PackedBatchActor,
            fn_constructor_kwargs=dict(detector_options),
            batch_size=1,
            compute=ray.data.ActorPoolStrategy(size=size),
            **resources,
        )
        try:
            for block in checked.iter_batches(batch_size=None, prefetch_batches=0):
                for lines in block[KEY]:
                    yield [Verdict.model_validate_json(line) for line in lines.split("\n") if line]
        except ray.exceptions.RayError as error:
            raise CheckError(f"Ray failed. Run again to resume. {error}") from error


def _as_json(batch: Mapping[str, Any]) -> str:
    """What JSON cannot hold is no text either. As null, it still gets its error verdict."""
    return json.dumps(batch, default=lambda _: None)


def _pool(nodes: Sequence[Mapping[str, float]], actors: int | None) -> tuple[int, dict[str, float]]:
    if gpus := int(sum(node.get("GPU", 0) for node in nodes)):
        if (actors or gpus) > gpus:
            raise SettingsError(f"{actors} actors need a GPU each, but the cluster has {gpus}.")
        return actors or gpus, {"num_gpus": 1}
    cores = [int(node["CPU"]) for node in nodes if node.get("CPU", 0) >= 1]
    size = actors or len(cores)
    # An actor that fits no machine would wait for ever.
    shares = range(max(cores, default=0), 0, -1)
    each = next((n for n in shares if sum(count // n for count in cores) >= size), None)
    if each is None:
        raise SettingsError(f"{size} actors need a core each, but the cluster has {sum(cores)}.")
    return size, {"num_cpus": each}


@contextmanager
def _connected(address: str) -> Iterator[Any]:
    if address == LOCAL:
        # Ray reads these as it is imported. The first keeps it on loopback, on Linux too.
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    with needing_extra("ray"):
        import ray
        import ray.data
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    with _without_api_server(ray) if address == LOCAL else nullcontext():
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
        except (ConnectionError, ValueError) as error:
            raise SettingsError(f"Cannot reach Ray at {address}: {error}") from error
    try:
        yield ray
    finally:
        ray.shutdown()


@contextmanager
def _without_api_server(ray: Any) -> Iterator[None]:
    """Even without a dashboard or usage statistics, that server asks three clouds' metadata
    addresses where it runs. A scan needs none, but Ray has no option to leave it out.
    """
    changed = CheckError(
        f"Ray {ray.__version__} cannot be kept from querying cloud metadata addresses. Install "
        "an earlier Ray, or start a cluster yourself and pass --ray HOST:PORT."
    )
    try:
        node = import_module("ray._private.node").Node
        original = node.start_api_server
    except (ImportError, AttributeError) as error:
        raise changed from error
    skipped: list[bool] = []
    node.start_api_server = lambda *_, **__: skipped.append(True)
    try:
        yield
    finally:
        node.start_api_server = original
    if not skipped:
        ray.shutdown()
        raise changed
