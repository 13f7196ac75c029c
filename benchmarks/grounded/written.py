"""Model-written, model-labelled answers to fit on, each with twins that are wrong in one place.

In `texts/*.txt`, "=== name" opens a source, and "Q> " and "A> " a question and its right answer.
A slot <<right::wrong::type::evidence>> in an answer makes one twin.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from benchmarks.data import Row

TEXTS = Path(__file__).with_name("texts")
_SLOT = re.compile(r"<<((?:(?!<<).)*?)::(.*?)::(\w+)::(.*?)>>", re.S)


def written_rows() -> list[Row]:
    return [row for path in sorted(TEXTS.glob("*.txt")) for row in _rows(path)]


def _rows(path: Path) -> Iterator[Row]:
    for block in re.split(r"^=== ", path.read_text(), flags=re.M)[1:]:
        name, _, body = block.partition("\n")
        source, *exchanges = re.split(r"^Q> ", body, flags=re.M)
        for number, exchange in enumerate(exchanges):
            question, _, marked = exchange.partition("\nA> ")
            shared = {"source": source.strip(), "question": question.strip(), "subset": path.stem}
            for twin, row in enumerate(_twins(marked.strip())):
                yield {"id": f"{path.stem}-{name}-{number}-{twin}"} | shared | row


def _twins(marked: str) -> Iterator[Row]:
    def right(text: str) -> str:
        return _SLOT.sub(r"\1", text)

    yield {"answer": right(marked), "wrong": False, "spans": []}
    for slot in _SLOT.finditer(marked):
        before = right(marked[: slot.start()])
        answer = before + slot[2] + right(marked[slot.end() :])
        # Where words are missing, the word after them is at fault.
        span = {"start": len(before), "end": len(before) + (len(slot[2]) or 3), "type": slot[3]}
        yield {"answer": answer, "wrong": True, "spans": [span], "evidence": slot[4].strip()}
