"""The server under load and `scan`, beside `check_batch`: `python -m benchmarks.speed_service`.

Both run as the real commands. The load's clients share the machine's cores with the server. The
model is a very small one, beside which their own costs weigh most.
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
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import psutil
import typer

from benchmarks.data import DATA, Row, read_rows
from benchmarks.timing import seconds
from epgs_guard import EPGSDetector

PROGRAM = [sys.executable, "-c", "from epgs_guard.cli import app; app()"]
CLIENTS = 32
ROUNDS = 4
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


def time_server(detector: EPGSDetector, options: Sequence[str], items: Sequence[Row]) -> None:
    outcomes: Counter[str] = Counter()
    served, batched, memory = 0.0, 0.0, []
    with serving(options) as (url, server):
        for number in range(ROUNDS):
            served += seconds(asyncio.run, send(url, items[number::ROUNDS], outcomes))
            memory.append(round(server.memory_info().rss / 1e6))
            batched += batch_seconds(detector, items[number::ROUNDS])
    print(f"server, {CLIENTS} clients: {dict(outcomes)}")
    print(f"  {len(items) / served:.1f} checks a second, {batched / served:.0%} of check_batch")
    print(f"  MB after each quarter: {memory}")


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


def time_scan(detector: EPGSDetector, options: Sequence[str], items: Sequence[Row]) -> None:
    """The short scan's time is taken off, and with it the time to start and load."""
    few = len(items) // 10
    (short, short_peak), (long, long_peak) = (run_scan(options, i) for i in (items[:few], items))
    print(f"scan: {batch_seconds(detector, items[few:]) / (long - short):.0%} of check_batch")
    print(f"  peak MB: {short_peak} at {few} rows, {long_peak} at {len(items)}")


def main(
    model: str = "distilbert/distilgpt2",
    checks: int = 2000,
    rows: int = 960,
    data: Path = DATA,
) -> None:
    questions = read_rows(data / "nq_open.jsonl")
    items = [{"prompt": row["question"], "answer": row["answers"][0]} for row in questions]
    detector = EPGSDetector.from_pretrained(model, cache_bytes=CACHE_BYTES)
    options = ["--model", model, "--cache-bytes", str(CACHE_BYTES)]
    if checks:
        time_server(detector, options, items[:checks])
    if rows:
        time_scan(detector, options, items[-rows:])


if __name__ == "__main__":
    typer.run(main)
