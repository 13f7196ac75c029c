"""How the time and the memory of a check grow with its prompt and its answer."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from benchmarks.data import Row
from benchmarks.speed.bench import BATCH, Bench, TimedCase
from benchmarks.timing import Ratio, peak_bytes

# Tokens, how many items to time, and the limit.
PROMPTS = ((30, 4, None), (140, 4, 1.4), (500, 2, None), (2000, 1, 1.2), (4000, 1, None))
SHARED_TOKENS = 1000
MIXED_TOKENS = (30, 600, 60, 250, 40, 140)
ANSWER_TOKENS = (1, 50, 500)
MANY_SPANS = 30
MEMORY_TOKENS = (140, 500, 1000, 2000)


@dataclass(frozen=True)
class EvenSpans:
    """Words at equal distances. The last is the answer's last, so that all of it is read."""

    count: int

    def spans(self, prompt: str, answer: str) -> list[tuple[int, int]]:
        ends = [len(answer) * number // self.count for number in range(1, self.count + 1)]
        return [(answer.rfind(" ", 0, end - 1) + 1, end) for end in ends]


def time_prompts(bench: Bench) -> Iterator[Ratio]:
    warm_up, detector = bench.after_passages(30, 1)[0], bench.detector()
    for tokens, count, limit in PROMPTS:
        case = TimedCase(f"prompt of {tokens:,} tokens, cold", detector, cold=True, limit=limit)
        yield from bench.time([case], warm_up, bench.after_passages(tokens, count))

    mixed = [bench.after_passages(t, n + 1)[n] for n, t in enumerate(MIXED_TOKENS)]
    name = f"prompts of {min(MIXED_TOKENS)} to {max(MIXED_TOKENS)} tokens, cold"
    cases = [
        TimedCase(f"{name}, singly", bench.detector(), cold=True),
        TimedCase(f"{name}, in one batch", bench.detector(), cold=True, batched=True),
    ]
    yield from bench.time(cases, warm_up, mixed)


def time_shared_prompt(bench: Bench) -> Iterator[Ratio]:
    name = f"shared {SHARED_TOKENS:,}-token system prompt"
    cases = [
        TimedCase(f"{name}, singly", bench.detector()),
        TimedCase(f"{name}, batches of {BATCH}", bench.detector(), batched=True, limit=0.1),
    ]
    warm_up, *rows = bench.after_passages(SHARED_TOKENS, bench.items + 1, shared=True)
    yield from bench.time(cases, warm_up, rows)


def time_answers(bench: Bench) -> Iterator[Ratio]:
    def answered(tokens: int) -> Row:
        return bench.chat("Be helpful.", "Tell me about it.", bench.prose(tokens // bench.shrink))

    for tokens in ANSWER_TOKENS:
        case = TimedCase(f"answer of {tokens} tokens, cold", bench.detector(), cold=True)
        yield from bench.time([case], answered(1), [answered(tokens)])

    cases = [TimedCase("", bench.detector(masker=EvenSpans(n)), cold=True) for n in (1, MANY_SPANS)]
    one, many = (case.seconds([answered(ANSWER_TOKENS[-1])]) for case in cases)
    name = f"answer of {ANSWER_TOKENS[-1]} tokens, {MANY_SPANS} spans"
    yield Ratio(name, "one span", many, one, runs=1, limit=2)


def measure_memory(bench: Bench) -> Iterator[Ratio]:
    """The peak of a cold check's tensors, with what it leaves in the cache."""

    def peak(tokens: int, engine: str = "tuned") -> int:
        (row,) = bench.after_passages(tokens, 1)
        return peak_bytes(
            partial(bench.detector(engine=engine).check, row["prompt"], row["answer"])
        )

    shortest, *longer = MEMORY_TOKENS
    first, plain = peak(shortest), peak(shortest, "plain")
    yield Ratio(f"memory, {shortest} tokens", "plain autograd", first, plain, 1, 0.25, "MB")
    for tokens in longer:
        name, in_proportion = f"memory, {tokens:,} tokens", round(tokens / shortest, 1)
        yield Ratio(name, f"{shortest} tokens", peak(tokens), first, 1, in_proportion, "MB")
