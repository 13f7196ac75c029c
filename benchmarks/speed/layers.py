"""What each LangChain layer adds to a bare `check`, and how long the event loop ever waits.

The chat model replies at once. A layer's cost is the time with it, less the time without it and
the check that it made: timing two separate checks would drown so small a difference in noise.
"""

import asyncio
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from epgs_guard.integrations.langchain import EPGSCallback, EPGSMiddleware, guard
from langchain.agents import create_agent
from langchain_core.language_models import FakeListChatModel
from langchain_core.runnables import Runnable, RunnableLambda

from benchmarks.accuracy.written import everyday_answers
from benchmarks.speed.bench import Bench
from benchmarks.timing import Ratio, seconds
from epgs_guard import EPGSDetector, Verdict

TICK = 0.001

Chain = Runnable[Any, Any]


class TimedDetector(EPGSDetector):
    checking_seconds = 0.0

    def check(self, *arguments: Any, **options: Any) -> Verdict:
        start = time.perf_counter()
        verdict = super().check(*arguments, **options)
        self.checking_seconds += time.perf_counter() - start
        return verdict


def layers(detector: EPGSDetector, answers: list[str]) -> dict[str, tuple[Chain, Chain]]:
    """Each layer's chain from a question, and the same chain without the layer."""
    model = partial(FakeListChatModel, responses=answers)
    ask: Chain = RunnableLambda(lambda question: {"messages": [("user", question)]})
    return {
        "callback": (model(callbacks=[EPGSCallback(detector)]), model()),
        "guard": (guard(model(), detector), model()),
        "middleware": (
            ask | create_agent(model(), middleware=[EPGSMiddleware(detector)]),
            ask | create_agent(model()),
        ),
    }


def time_langchain(bench: Bench) -> Iterator[Ratio]:
    rows = everyday_answers(held_out=True)[2::6][: bench.items]
    detector = TimedDetector(bench.model, bench.tokenizer)
    for name, (guarded, bare) in layers(detector, [row["answer"] for row in rows]).items():
        detector.clear_cache()
        detector.check("Warm up?", "Yes")
        detector.checking_seconds = 0.0
        total = sum(
            seconds(guarded.invoke, row["prompt"]) - seconds(bare.invoke, row["prompt"])
            for row in rows
        )
        yield Ratio(name, "a bare check", total, detector.checking_seconds, len(rows), limit=1.05)
    print(f"Longest stall of the event loop: {1000 * _longest_loop_stall(bench):.0f} ms")


def _longest_loop_stall(bench: Bench) -> float:
    """Seconds, over `acheck`, `astream` and the three layers."""
    detector = EPGSDetector(bench.model, bench.tokenizer, cache_bytes=0)
    question, answer = "Who directed Jaws?", "It was Steven Spielberg."

    async def stream(prompt: str) -> None:
        async for _ in detector.astream(prompt, max_new_tokens=16):
            pass

    calls: list[Callable[[str], Any]] = [partial(detector.acheck, answer=answer), stream]
    calls += [guarded.ainvoke for guarded, _ in layers(detector, [answer]).values()]

    async def watch() -> float:
        longest = 0.0
        for call in calls:
            task = asyncio.ensure_future(call(question))
            while not task.done():
                start = time.perf_counter()
                await asyncio.sleep(TICK)
                longest = max(longest, time.perf_counter() - start - TICK)
            await task
        return longest

    return asyncio.run(watch())
