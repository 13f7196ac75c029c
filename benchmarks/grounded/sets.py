"""The rows to fit on and to test on. No source is among both."""

import random
from collections import defaultdict
from collections.abc import Iterable
from difflib import SequenceMatcher
from itertools import accumulate
from pathlib import Path

from benchmarks.data import Row, read_rows
from benchmarks.grounded.written import written_rows

RAGTRUTH = ("qa", "summary", "data2text")
QA_SOURCES = 200
SUMMEDITS_TEST_ROWS = 300
# Of each source. Its right summaries differ little from each other.
SUMMEDITS_FIT_ROWS = {True: 12, False: 4}


def by_source(rows: Iterable[Row]) -> list[list[Row]]:
    """In a fixed random order, so that the first groups are a fair sample."""
    groups = defaultdict(list)
    for row in rows:
        groups[row["source"]].append(row)
    return random.Random(0).sample(list(groups.values()), len(groups))


def fitting_sets(data: Path) -> dict[str, list[list[Row]]]:
    sets = {"written": by_source(written_rows())} | _ragtruth(data, "fit")
    summedits = by_source(_part(data, "summedits", "fit"))
    return sets | {"qa": sets["qa"][:QA_SOURCES], "summedits": list(map(_edited, summedits))}


def testing_sets(data: Path) -> dict[str, list[list[Row]]]:
    summedits = _part(data, "summedits", "test")
    summedits = random.Random(0).sample(summedits, min(SUMMEDITS_TEST_ROWS, len(summedits)))
    traffic = read_rows(data / "grounded/traffic.jsonl")
    others = {"summedits": by_source(summedits), "traffic": by_source(traffic)}
    return _ragtruth(data, "test") | others


def _ragtruth(data: Path, part: str) -> dict[str, list[list[Row]]]:
    rows = _part(data, "ragtruth", part)
    return {task: by_source(row for row in rows if row["task"] == task) for task in RAGTRUTH}


def _part(data: Path, name: str, part: str) -> list[Row]:
    return [row for row in read_rows(data / f"grounded/{name}.jsonl") if row["part"] == part]


def _edited(group: list[Row]) -> list[Row]:
    """A sample, in which a wrong summary's spans are where it leaves the nearest right one."""
    right = [row["answer"].split(" ") for row in group if not row["wrong"]]
    chosen = []
    for wrong, most in SUMMEDITS_FIT_ROWS.items():
        rows = [row for row in group if row["wrong"] == wrong and right]
        for row in random.Random(0).sample(rows, min(most, len(rows))):
            chosen.append(row | {"spans": _differences(row["answer"].split(" "), right)})
    return [row for row in chosen if row["wrong"] == bool(row["spans"])]


def _differences(words: list[str], others: list[list[str]]) -> list[Row]:
    matchers = (SequenceMatcher(None, other, words, autojunk=False) for other in others)
    starts = [0, *accumulate(len(word) + 1 for word in words)]
    return [
        {
            "start": starts[min(first, len(words) - 1)],
            "end": starts[min(max(end, first + 1), len(words))] - 1,
        }
        for change, _, _, first, end in max(matchers, key=SequenceMatcher.ratio).get_opcodes()
        if change != "equal"
    ]
