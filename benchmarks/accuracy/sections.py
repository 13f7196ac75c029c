"""How well stock verdicts tell wrong from right: `python -m benchmarks.accuracy [SECTION…]`."""

import re
from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Annotated

import typer

from benchmarks.accuracy.figures import report, share_of
from benchmarks.accuracy.held_out import MODEL, HeldOut
from benchmarks.accuracy.labels import touches
from benchmarks.accuracy.store import Part
from benchmarks.data import DATA, RUNS, Row
from epgs_guard.inputs.spans import Bounds
from epgs_guard.signals.sentences import sentences_of

POPULARITY = (0, 1000, 10**9)


def answer_sets(held_out: HeldOut) -> None:
    for thorough in (False, True):
        for name in ("triviaqa_brief", "triviaqa_chat", "nq_brief"):
            rows = held_out.rows(name, thorough=thorough)
            report(f"{name}, {thorough=}", rows)
            if consistent := [row for row in rows if row.get("consistent")]:
                report("its consistent rows", consistent)


def stubborn(held_out: HeldOut) -> None:
    for thorough in (False, True):
        rows = held_out.rows("triviaqa_brief", "sure_nq", "sure_popqa", thorough=thorough)
        sure = [row for row in rows if row["evidence"] and row.get("consistent", True)]
        report(f"answers that the model would repeat, {thorough=}", sure)
        _report_each(sure, "part")


def kind(held_out: HeldOut) -> None:
    rows = held_out.rows("triviaqa_brief")
    for name, some in {
        "all": rows,
        "wrong": [row for row in rows if not row["correct"]],
        "flagged": [row for row in rows if row["flagged"]],
    }.items():
        agrees = [row["repeats"] == row["consistent"] for row in some]
        print(f"{name}: agrees with sampling {share_of(agrees)}")
        for label, repeats in (("stubborn", True), ("transient", False)):
            consistent = [row["consistent"] for row in some if row["repeats"] == repeats]
            print(f"  consistent among the {label}: {share_of(consistent)}")


def wording(held_out: HeldOut) -> None:
    _report_each(held_out.rows("everyday"), "style")


def own_sentences(held_out: HeldOut) -> None:
    # The model rarely errs here, so its own sentence is also given the wrong fact.
    own = held_out.rows("everyday_own")
    spoilt = [
        {"id": row["id"], "prompt": row["prompt"], "answer": answer, "correct": False}
        for row in own
        if (answer := _with_wrong_fact(row)) != row["answer"]
    ]
    right = [row for row in own if row["correct"]]
    report("own sentences", right + held_out.rows(Part("everyday_own_spoilt", spoilt)))


def side_facts(held_out: HeldOut) -> None:
    _report_spans(held_out.rows("side_facts"))


def small_talk(held_out: HeldOut) -> None:
    _report_each(held_out.rows("small_talk", "own_small_talk"), "part")


def passages(held_out: HeldOut) -> None:
    rows = held_out.rows("squad", "halueval")
    report("with passages", rows)
    _report_each(rows, "part")


def other_answers(held_out: HeldOut) -> None:
    _report_each(held_out.rows("follow_ups", "closed_models"), "part")


def popularity(held_out: HeldOut) -> None:
    rows = held_out.rows("popqa")
    for low, high in pairwise(POPULARITY):
        report(f"popqa, {low:,} to {high:,} views", [r for r in rows if low <= r["s_pop"] < high])


def explanations(held_out: HeldOut) -> None:
    _report_spans(held_out.rows("explanations"))


def marked_spans(held_out: HeldOut) -> None:
    for name in ("wikibio", "mushroom"):
        _report_spans(held_out.rows(name))


def _report_spans(rows: Sequence[Row]) -> None:
    _report_each(rows, "part")
    report("its spans", [span for row in rows if row["evidence"] for span in _spans(row)])


def _spans(row: Row) -> list[Row]:
    claims = [claim for sentence in sentences_of(row["evidence"]) for claim in sentence.claims]
    return [
        {
            "correct": not touches(Bounds(span.start, span.end), row["spans"]),
            "risk": span.risk,
            "flagged": span.flagged,
            "nll": sum(c.in_place.nll for c in claims if c.claim.span == number),
        }
        for number, span in enumerate(row["verdict"].spans)
    ]


def _with_wrong_fact(row: Row) -> str:
    right, wrong = (re.sub("(?i)^(the|an?) ", "", row[name]) for name in ("right", "wrong"))
    if right.casefold() in row["question"].casefold():
        return str(row["answer"])
    return re.sub(rf"(?i)\b{re.escape(right)}\b", wrong, row["answer"])


def _report_each(rows: Sequence[Row], column: str) -> None:
    for value in dict.fromkeys(row[column] for row in rows):
        report(value, [row for row in rows if row[column] == value])


SECTIONS: dict[str, Callable[[HeldOut], None]] = {
    section.__name__: section
    for section in (
        answer_sets,
        stubborn,
        kind,
        wording,
        own_sentences,
        side_facts,
        small_talk,
        passages,
        other_answers,
        popularity,
        explanations,
        marked_spans,
    )
}


def main(
    sections: Annotated[list[str] | None, typer.Argument(help=", ".join(SECTIONS))] = None,
    model: str = MODEL,
    data: Path = DATA,
    runs: Path = RUNS,
) -> None:
    if set(sections or []) - set(SECTIONS):
        raise typer.BadParameter(f"Choose from {', '.join(SECTIONS)}.")
    held_out = HeldOut(model, data, runs)
    for name in sections or SECTIONS:
        print(f"\n# {name}")
        SECTIONS[name](held_out)
