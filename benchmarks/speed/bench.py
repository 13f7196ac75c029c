"""What the parts of the speed benchmark share: the model, the inputs and the unit.

One plain forward pass reads the same prompt and answer, with logits for the answer only. Each
case is timed right beside it, item by item, so that the machine's load cancels out.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle, islice
from pathlib import Path
from typing import Any, NamedTuple

import torch

from benchmarks.data import Row, read_rows
from benchmarks.timing import Ratio, seconds
from epgs_guard import EPGSDetector

BATCH = 8
FORWARD_PASS = "a forward pass"


class TimedCase(NamedTuple):
    name: str
    detector: EPGSDetector
    cold: bool = False
    batched: bool = False
    limit: float | None = None
    call: Callable[[EPGSDetector, str, str], object] = EPGSDetector.check

    def seconds(self, rows: Sequence[Row]) -> float:
        if self.cold:
            self.detector.clear_cache()
        if not self.batched:
            return sum(seconds(self.call, self.detector, r["prompt"], r["answer"]) for r in rows)
        prompts, answers = [row["prompt"] for row in rows], [row["answer"] for row in rows]
        return seconds(self.detector.check_batch, prompts, answers)


@dataclass
class Bench:
    model: Any
    tokenizer: Any
    data: Path
    items: int
    shrink: int = 1  # Lengths are divided by this, to try the benchmark out.

    def detector(self, **options: Any) -> EPGSDetector:
        """Each case needs its own, so that none finds an item that another has cached.

        Passages only lend these prompts their length. `sources.py` times answers with sources.
        """
        options = {"chat": False, "find_sources": False} | options
        return EPGSDetector(self.model, self.tokenizer, **options)

    @cached_property
    def five_shot(self) -> list[Row]:
        """About 140 tokens each, most of them shared. The first item only warms up."""
        return read_rows(self.data / "answers_nq_brief.jsonl")[: self.items + 1]

    def chat(self, system: str, question: str, answer: str) -> Row:
        messages = [{"role": "system", "content": system}, {"role": "user", "content": question}]
        prompt = self.tokenizer.apply_chat_template(
            messages, tokenize=False, add_generation_prompt=True
        )
        return {"prompt": prompt, "answer": answer}

    def after_passages(self, tokens: int, count: int, shared: bool = False) -> list[Row]:
        """Short questions and answers, in chat prompts of about that many tokens."""
        rows = []
        for number, row in enumerate(islice(cycle(self._questions), count)):
            asked = row["question"], f"That would be {row['answers'][0]}."
            own = 0 if shared else self.length(self.chat("", *asked)["prompt"])
            passages = self.prose(tokens // self.shrink - own, start=0 if shared else number)
            rows.append(self.chat(passages, *asked))
        return rows

    def prose(self, tokens: int, start: int = 0) -> str:
        tokens = max(tokens, 1)
        passages = (row["context"] for row in self._questions)
        text = "\n\n".join(islice(cycle(passages), start, start + tokens // 8 + 1))
        ids = self.tokenizer(text, add_special_tokens=False, verbose=False).input_ids
        return str(self.tokenizer.decode(ids[:tokens]))

    def length(self, text: str) -> int:
        return len(self.tokenizer(text).input_ids)

    def forward_seconds(self, row: Row) -> float:
        ids = self.tokenizer(row["prompt"] + row["answer"], return_tensors="pt").input_ids
        kept = ids.shape[1] - self.length(row["prompt"]) + 1

        @torch.inference_mode()
        def forward() -> None:
            logits = self.model(ids.to(self.model.device), use_cache=False, logits_to_keep=kept)
            logits.logits.max().item()  # Reading a value back waits for a GPU to finish.

        return seconds(forward)

    def time(self, cases: Sequence[TimedCase], warm_up: Row, rows: Sequence[Row]) -> list[Ratio]:
        for case in cases:
            case.seconds([warm_up])
        forward, totals = 0.0, dict.fromkeys(cases, 0.0)
        for start in range(0, len(rows), BATCH):
            batch = rows[start : start + BATCH]
            for row in batch:
                forward += self.forward_seconds(row)
                for case in cases:
                    totals[case] += 0 if case.batched else case.seconds([row])
            for case in cases:
                totals[case] += case.seconds(batch) if case.batched else 0
        return [Ratio(c.name, FORWARD_PASS, totals[c], forward, len(rows), c.limit) for c in cases]

    @cached_property
    def _questions(self) -> list[Row]:
        return read_rows(self.data / "squad.jsonl")
