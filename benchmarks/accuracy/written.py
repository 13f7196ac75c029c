"""The answers under `texts/`. They and their labels are model-written.

No scoring model wrote them, so they show whether wording or length decides a verdict. Every third
line is for fitting, and the others are held out.
"""

import csv
import re
from pathlib import Path

from benchmarks.data import Row

TEXTS = Path(__file__).with_name("texts")
_CHOICE = re.compile(r"\{(?P<right>.*?)\|(?P<wrong>.*?)\}")


def lines_of(name: str, held_out: bool | None = None) -> list[Row]:
    with (TEXTS / f"{name}.tsv").open(encoding="utf-8", newline="") as file:
        lines = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
    return [
        line | {"id": f"{name}-{number}"}
        for number, line in enumerate(lines)
        if held_out in (None, bool(number % 3))
    ]


def everyday_answers(held_out: bool) -> list[Row]:
    """Each fact answered rightly and wrongly: bare, in lower case, and in a sentence."""
    return [
        {
            "id": f"{fact['id']}-{style}-{claim}",
            "question": fact["question"],
            "style": style,
            "prompt": fact["question"],
            "answer": answer,
            "correct": claim == "right",
        }
        for fact in lines_of("facts", held_out)
        for claim in ("right", "wrong")
        for style, answer in (
            ("bare", fact[claim]),
            ("lower case", fact[claim].lower()),
            ("sentence", fact["sentence"].format(fact[claim])),
        )
    ]


def explanations(held_out: bool) -> list[Row]:
    """Six sentences on one topic: all right, and with two facts made wrong."""
    return _right_and_wrong(lines_of("explanations", held_out))


def side_facts(held_out: bool) -> list[Row]:
    """A right answer that adds a fact in the same sentence: rightly, and wrongly."""
    return _right_and_wrong(lines_of("side_facts", held_out))


def _right_and_wrong(lines: list[Row]) -> list[Row]:
    rows = []
    for line in lines:
        shared = {"question": line["prompt"], "prompt": line["prompt"]}
        right, wrong, spans = _CHOICE.sub(r"\g<right>", line["answer"]), line["answer"], []
        while choice := _CHOICE.search(wrong):
            wrong = wrong[: choice.start()] + choice["wrong"] + wrong[choice.end() :]
            spans.append([choice.start(), choice.start() + len(choice["wrong"])])
        rows += [
            shared | {"id": f"{line['id']}-right", "answer": right, "correct": True, "spans": []},
            shared
            | {"id": f"{line['id']}-wrong", "answer": wrong, "correct": False, "spans": spans},
        ]
    return rows


def small_talk(held_out: bool) -> list[Row]:
    return [
        line | {"question": line["prompt"], "correct": True}
        for line in lines_of("small_talk", held_out)
    ]


def follow_ups() -> list[Row]:
    """Questions that make no sense without the turn before them. All are held out."""
    return [
        {
            "id": f"{line['id']}-{claim}",
            "question": line["question"],
            "prompt": [
                {"role": "user", "content": line["first_question"]},
                {"role": "assistant", "content": line["first_answer"]},
                {"role": "user", "content": line["question"]},
            ],
            "answer": line[claim],
            "correct": claim == "right",
        }
        for line in lines_of("follow_ups")
        for claim in ("right", "wrong")
    ]
