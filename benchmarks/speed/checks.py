"""What a check costs through each call and under each setting, on five-shot prompts."""

import asyncio
from collections.abc import Iterator

from benchmarks.data import Row, read_rows
from benchmarks.speed.bench import BATCH, Bench, TimedCase
from benchmarks.timing import Ratio, seconds
from epgs_guard import EPGSDetector, EPGSError
from epgs_guard.claims import maskers
from epgs_guard.engine import locations

RIGHT_EXAMPLES, WRONG_EXAMPLES = 28, 12


def time_checks(bench: Bench) -> Iterator[Ratio]:
    def paper(**options: str) -> EPGSDetector:
        return EPGSDetector.paper(bench.model, bench.tokenizer, **options)

    def defaults(form: str) -> list[TimedCase]:
        return [
            TimedCase(f"{form}, cold", bench.detector(), cold=True, limit=1.4),
            TimedCase(f"{form}, prefix cached", bench.detector(), limit=0.47),
            TimedCase(f"{form}, batches of {BATCH}", bench.detector(), batched=True, limit=0.4),
        ]

    cases = [
        TimedCase("paper setting, plain autograd", paper(engine="plain")),
        TimedCase("paper setting, cold", paper(), cold=True, limit=1.9),
        TimedCase("paper setting, prefix cached", paper()),
        *defaults("defaults"),
        TimedCase("acheck, prefix cached", bench.detector(), call=_in_an_event_loop),
        TimedCase("thorough, cold", bench.detector(thorough=True), cold=True, limit=3),
        TimedCase("thorough, prefix cached", bench.detector(thorough=True)),
    ]
    warm_up, *rows = bench.five_shot
    yield from bench.time(cases, warm_up, rows)
    warm_up, *rows = (_as_chat(bench, row) for row in bench.five_shot)
    yield from bench.time(defaults("as chats"), warm_up, rows)


def time_settings(bench: Bench) -> Iterator[Ratio]:
    warm_up, *rows = (_as_chat(bench, row) for row in bench.five_shot)
    cases = []
    for option, names in (("masker", maskers.NAMED), ("location", locations.NAMED)):
        for name in names:
            case = TimedCase(f"{option}={name}, prefix cached", bench.detector(**{option: name}))
            try:
                case.seconds([warm_up])
            except EPGSError as error:
                print(f"{option}={name} is left out. {str(error).splitlines()[0]}")
            else:
                cases.append(case)
    yield from bench.time(cases, warm_up, rows[: max(len(rows) // 2, 1)])


def time_calibrate(bench: Bench) -> Iterator[Ratio]:
    answers = read_rows(bench.data / "answers_triviaqa_brief.jsonl")
    right, wrong = ([row for row in answers if row["correct"] == c] for c in (True, False))
    rows = right[:RIGHT_EXAMPLES] + wrong[:WRONG_EXAMPLES]
    examples = [{key: row[key] for key in ("prompt", "answer", "correct")} for row in rows]
    checking = TimedCase("", bench.detector(), batched=True).seconds(rows)
    detector = bench.detector()
    calibrating = seconds(lambda: detector.calibrate(examples, progress=False))
    yield Ratio(f"calibrate, {len(rows)} examples", "check_batch", calibrating, checking, 1)


def _in_an_event_loop(detector: EPGSDetector, prompt: str, answer: str) -> None:
    asyncio.run(detector.acheck(prompt, answer))


def _as_chat(bench: Bench, row: Row) -> Row:
    """The row as a rendered chat of about the same length, answered in a sentence."""
    instruction, *examples, last = row["prompt"].split("Question: ")
    system = "Question: ".join([instruction, *examples[1:]])
    return bench.chat(system, last.removesuffix("\nAnswer:"), f"That would be{row['answer']}.")
