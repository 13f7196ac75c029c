"""Everyday facts, each answered rightly and wrongly, bare and in a sentence.

No scoring model wrote these answers, so they show whether wording decides a verdict. The facts,
their sentences and their labels are model-written. Every third fact is for fitting, and the
others are held out.
"""

import csv
from pathlib import Path

from benchmarks.data import Row

FACTS = Path(__file__).with_name("everyday_facts.tsv")


def everyday_answers(held_out: bool) -> list[Row]:
    with FACTS.open(encoding="utf-8", newline="") as file:
        facts = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
    return [
        {
            "id": f"everyday-{number}-{style}-{claim}",
            "question": fact["question"],
            "part": f"everyday_{style}",
            "prompt": fact["question"],
            "answer": template.format(fact[claim]),
            "correct": claim == "right",
        }
        for number, fact in enumerate(facts)
        if bool(number % 3) == held_out
        for style, template in (("bare", "{}"), ("sentence", fact["sentence"]))
        for claim in ("right", "wrong")
    ]
