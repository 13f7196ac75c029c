"""What a check costs, in plain forward passes.

One plain forward pass reads the same prompt and answer, with logits for the answer only. Each
case is timed right beside it, item by item, so that the machine's load cancels out.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import torch

from benchmarks.data import Row
from benchmarks.timing import Ratio, seconds
from epgs_guard import EPGSDetector

BATCH = 8


class Case(NamedTuple):
    name: str
    detector: EPGSDetector
    cold: bool = False
    batched: bool = False
    limit: float | None = None


def as_chat(tokenizer: Any, row: Row) -> Row:
    """The row as a rendered chat of about the same length, answered in a sentence."""
    instruction, *examples, last = row["prompt"].split("Question: ")
    messages = [
        {"role": "system", "content": "Question: ".join([instruction, *examples[1:]])},
        {"role": "user", "content": last.removesuffix("\nAnswer:")},
    ]
    prompt = tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
    return {"prompt": prompt, "answer": f"That would be{row['answer']}."}


def cases(model: Any, tokenizer: Any) -> list[Case]:
    paper = partial(EPGSDetector.paper, model, tokenizer)
    defaults = partial(EPGSDetector, model, tokenizer, chat=False)
    # Each case has its own detector, so that none finds an item that another has cached.
    return [
        Case("paper setting, plain autograd", paper(engine="plain")),
        Case("paper setting, cold", paper(), cold=True, limit=1.9),
        Case("paper setting, prefix cached", paper()),
        Case("defaults, cold", defaults(), cold=True, limit=1.4),
        Case("defaults, prefix cached", defaults(), limit=0.47),
        Case("thorough, cold", defaults(thorough=True), cold=True, limit=3),
        Case("thorough, prefix cached", defaults(thorough=True)),
        Case(f"defaults, prefix cached, batches of {BATCH}", defaults(), batched=True),
    ]


def forward_seconds(model: Any, tokenizer: Any, row: Row) -> float:
    ids = tokenizer(row["prompt"] + row["answer"], return_tensors="pt").input_ids.to(model.device)
    answer_tokens = ids.shape[1] - len(tokenizer(row["prompt"]).input_ids)
    with torch.inference_mode():
        # Reading a value back waits for a GPU to finish.
        return seconds(
            lambda: (
                model(ids, use_cache=False, logits_to_keep=answer_tokens + 1).logits.max().item()
            )
        )


def case_seconds(case: Case, rows: Sequence[Row]) -> float:
    prompts, answers = [row["prompt"] for row in rows], [row["answer"] for row in rows]
    if case.cold:
        case.detector.clear_cache()
    if case.batched:
        return seconds(lambda: case.detector.check_batch(prompts, answers))
    return seconds(lambda: list(map(case.detector.check, prompts, answers)))


def time_checks(model: Any, tokenizer: Any, items: Sequence[Row], named: str = "") -> list[Ratio]:
    """The cases whose names begin with `named`. The first item only warms up."""
    warm_up, *rows = items
    timed = [case for case in cases(model, tokenizer) if case.name.startswith(named)]
    forward_seconds(model, tokenizer, warm_up)
    for case in timed:
        case_seconds(case, [warm_up])

    forward, totals = 0.0, dict.fromkeys(timed, 0.0)
    for start in range(0, len(rows), BATCH):
        batch = rows[start : start + BATCH]
        for row in batch:
            forward += forward_seconds(model, tokenizer, row)
            for case in timed:
                totals[case] += 0 if case.batched else case_seconds(case, [row])
        for case in timed:
            totals[case] += case_seconds(case, batch) if case.batched else 0
    return [Ratio(case.name, totals[case], forward, len(rows), case.limit) for case in timed]
