"""The real commands: the server under load and `scan` beside `check_batch`, and start-up.

The load's clients share the machine's cores with the server.
"""

import asyncio
import json
import os
import socket
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import psutil

from benchmarks.data import Row, read_rows
from benchmarks.speed.bench import Bench
from benchmarks.timing import Ratio, seconds
from epgs_guard import EPGSDetector

PROGRAM = [sys.executable, "-m", "epgs_guard"]
CLIENTS = 32
ROUNDS = 4
CHECKS = 2000
SCANNED_ROWS = 960
STARTS = 5
# Full after a few dozen checks, so that any later growth in memory is a leak.
CACHE_BYTES = 64 * 1024**2


def batch_seconds(detector: EPGSDetector, items: Sequence[Row]) -> float:
    prompts, answers = ([item[name] for item in items] for name in ("prompt", "answer"))
    return seconds(detector.check_batch, prompts, answers)


async def send(url: str, items: Sequence[Row], outcomes: Counter[str]) -> None:
    waiting = iter(items)

    async def client() -> None:
        async with httpx.AsyncClient(timeout=None, verify=False) as connection:  # Plain HTTP.
            for item in waiting:
                reply = await connection.post(f"{url}/v1/check", json=item)
                verdict = reply.json().get("epgs_guard", {})
                is_own = verdict.get("answer") == item["answer"] and not verdict["error"]
                outcomes["own verdict" if is_own else f"status {reply.status_code}"] += 1

    await asyncio.gather(*(client() for _ in range(CLIENTS)))


@contextmanager
def serving(options: Sequence[str]) -> Iterator[tuple[str, psutil.Process]]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url, command = f"http://127.0.0.1:{port}", [*PROGRAM, "serve", "--port", str(port), *options]
    with psutil.Popen(command, stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with suppress(httpx.TransportError):
                    if httpx.get(f"{url}/ready").is_success:
                        break
                time.sleep(0.5)
            yield url, server
        finally:
            server.terminate()


def _prepare(bench: Bench, count: int) -> tuple[EPGSDetector, list[str], list[Row]]:
    """A detector, the options that give a command the same one, and the items."""
    questions = read_rows(bench.data / "nq_open.jsonl")[: count // bench.shrink]
    return (
        EPGSDetector(bench.model, bench.tokenizer, cache_bytes=CACHE_BYTES),
        ["--model", bench.model.name_or_path, "--cache-bytes", str(CACHE_BYTES)],
        [{"prompt": row["question"], "answer": row["answers"][0]} for row in questions],
    )


def time_server(bench: Bench) -> Iterator[Ratio]:
    detector, options, items = _prepare(bench, CHECKS)
    outcomes: Counter[str] = Counter()
    served, batched, memory = 0.0, 0.0, []
    with serving(options) as (url, server):
        for number in range(ROUNDS):
            served += seconds(asyncio.run, send(url, items[number::ROUNDS], outcomes))
            memory.append(round(server.memory_info().rss / 1e6))
            batched += batch_seconds(detector, items[number::ROUNDS])
    print(f"Server: {dict(outcomes)}; MB after each quarter: {memory}")
    yield Ratio(f"server, {CLIENTS} clients", "check_batch", served, batched, len(items), 1.25)


def run_scan(options: Sequence[str], items: Sequence[Row]) -> tuple[float, int]:
    """Its seconds and its peak memory in MB."""
    with TemporaryDirectory() as folder:
        log = Path(folder, "log.jsonl")
        log.write_text("".join(json.dumps(item) + "\n" for item in items))
        start = time.perf_counter()
        with subprocess.Popen([*PROGRAM, "scan", log, *options], stdout=subprocess.DEVNULL) as run:
            _, status, usage = os.wait4(run.pid, 0)
        if status:
            raise RuntimeError("The scan failed.")
        return time.perf_counter() - start, round(usage.ru_maxrss / 1e3)


def time_scan(bench: Bench) -> Iterator[Ratio]:
    """The short scan's time is taken off, and with it the time to start and load."""
    detector, options, items = _prepare(bench, SCANNED_ROWS)
    few = len(items) // 10
    (short, short_peak), (long, long_peak) = (run_scan(options, i) for i in (items[:few], items))
    print(f"Scan: a peak of {short_peak} MB at {few} rows, and {long_peak} MB at {len(items)}")
    batched = batch_seconds(detector, items[few:])
    yield Ratio("scan", "check_batch", long - short, batched, len(items) - few, 1.11)


def time_start(bench: Bench) -> Iterator[Ratio]:
    run, runs = (
        partial(subprocess.run, check=True, capture_output=True),
        STARTS // bench.shrink or 1,
    )
    for name, command in (
        ("import epgs_guard", [sys.executable, "-c", "import epgs_guard"]),
        ("epgs-guard --help", [*PROGRAM, "--help"]),
    ):
        yield Ratio(
            name, "a second", sum(seconds(run, command) for _ in range(runs)), runs, runs, 1
        )
