"""What a check against sources costs, beside one pass over sources, question and answer."""

from collections.abc import Iterator
from functools import partial

from benchmarks.data import Row
from benchmarks.grounded.sets import testing_sets
from benchmarks.speed.bench import FORWARD_PASS, Bench
from benchmarks.timing import Ratio, seconds

LONG_SOURCE_TOKENS = 6000


def time_sources(bench: Bench) -> Iterator[Ratio]:
    sets = testing_sets(bench.data)
    count = max(bench.items // bench.shrink, 1)
    for name in ("traffic", "qa"):
        yield from _time(bench, name, [(group[0], group[-1]) for group in sets[name][:count]])
    prose = bench.prose(LONG_SOURCE_TOKENS // bench.shrink)
    first, *_, last = (row | {"source": f"{row['source']}\n\n{prose}"} for row in sets["qa"][0])
    yield from _time(bench, f"sources of {LONG_SOURCE_TOKENS:,} tokens", [(first, last)])


def _time(bench: Bench, name: str, pairs: list[tuple[Row, Row]]) -> Iterator[Ratio]:
    detectors = {
        "": bench.detector(chat=True),
        ", no verifier": bench.detector(chat=True, verifier=None),
    }
    cases = ("cold", "a further answer")
    forward = dict.fromkeys(cases, 0.0)
    totals = {(case, suffix): 0.0 for suffix in detectors for case in cases}
    for pair in pairs:
        for detector in detectors.values():
            detector.check("Is it open?", "It is open.", sources=["The shop is open."])
            detector.clear_cache()
        for case, row in zip(cases, pair, strict=True):
            forward[case] += bench.forward_seconds(
                bench.chat(row["source"], row["question"], row["answer"])
            )
            for suffix, detector in detectors.items():
                check = partial(detector.check, sources=[row["source"]])
                totals[case, suffix] += seconds(check, row["question"], row["answer"])
    for (case, suffix), total in totals.items():
        yield Ratio(f"{name}, {case}{suffix}", FORWARD_PASS, total, forward[case], len(pairs))
