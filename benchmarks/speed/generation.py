"""What guarding adds to Hugging Face's own generation of the same tokens."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import cycle
from typing import Any

from transformers.generation.streamers import BaseStreamer

from benchmarks.speed.bench import Bench
from benchmarks.timing import Ratio, seconds
from epgs_guard import EPGSDetector

PROMPTS = (
    "Tell me about the history of Lisbon.",
    "Explain how vaccines work.",
    "Who was Marie Curie, and what did she discover?",
    "Describe the planets of the solar system.",
)
# New tokens, and how many runs to time.
LENGTHS = ((32, 4), (256, 2))
FIRST_TOKEN_RUNS = 20
BASELINE = "plain generation"


class FirstToken(BaseStreamer):
    """Notes when the first new token arrives. The call before that brings the prompt."""

    def __init__(self) -> None:
        self.calls = 0
        self.arrived = threading.Event()

    def put(self, value: Any) -> None:
        self.calls += 1
        if self.calls > 1:
            self.arrived.set()

    def end(self) -> None:
        pass


def plain_generate(detector: EPGSDetector, prompt: str, **arguments: Any) -> None:
    inputs = detector.tokenizer.apply_chat_template(
        [{"role": "user", "content": prompt}], add_generation_prompt=True, return_tensors="pt"
    )
    detector.model.generate(**inputs.to(detector.model.device), **arguments)


def plain_first_token(detector: EPGSDetector, prompt: str) -> float:
    """Streaming as transformers documents it: `generate` in a thread, with a streamer."""
    start, streamer = time.perf_counter(), FirstToken()
    work = partial(plain_generate, detector, prompt, max_new_tokens=2, streamer=streamer)
    thread = threading.Thread(target=work)
    thread.start()
    streamer.arrived.wait()
    elapsed = time.perf_counter() - start
    thread.join()
    return elapsed


def guarded_first_token(detector: EPGSDetector, prompt: str) -> float:
    start = time.perf_counter()
    stream = detector.stream(prompt, max_new_tokens=2)
    next(stream)
    elapsed = time.perf_counter() - start
    stream.close()
    return elapsed


def _interleaved(timers: Sequence[Callable[[str], float]], runs: int) -> list[float]:
    totals = [0.0] * len(timers)
    for run, prompt in zip(range(runs), cycle(PROMPTS)):
        # Turning the order round cancels any gain from going second.
        for number, timer in list(enumerate(timers))[:: 1 if run % 2 else -1]:
            totals[number] += timer(prompt)
    return totals


def time_generation(bench: Bench) -> Iterator[Ratio]:
    detector = EPGSDetector(bench.model, bench.tokenizer)
    detector.generate(PROMPTS[0], max_new_tokens=4)

    def whole_stream(prompt: str, **arguments: Any) -> None:
        list(detector.stream(prompt, **arguments))

    ways = (partial(plain_generate, detector), detector.generate, whole_stream)
    for tokens, runs in LENGTHS:
        length: dict[str, Any] = dict.fromkeys(
            ("min_new_tokens", "max_new_tokens"), tokens // bench.shrink
        )
        timers = [partial(seconds, partial(way, **length)) for way in ways]
        plain, guarded, streamed = _interleaved(timers, runs)
        yield Ratio(f"generate, {tokens} tokens", BASELINE, guarded, plain, runs, limit=1.2)
        yield Ratio(f"stream, {tokens} tokens", BASELINE, streamed, plain, runs)

    runs = max(FIRST_TOKEN_RUNS // bench.shrink, 1)
    plain, guarded = _interleaved(
        [partial(plain_first_token, detector), partial(guarded_first_token, detector)], runs
    )
    yield Ratio("first streamed token", BASELINE, guarded, plain, runs, limit=1.05)
