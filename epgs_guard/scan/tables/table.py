"""A table's rows → prompts, answers and labels."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from epgs_guard.errors import InputError
from epgs_guard.scan.tables.reading import read_table
from epgs_guard.scan.tables.records import Record, column_key
from epgs_guard.validation import Validated

_LABELS = {
    **dict.fromkeys(("true", "t", "yes", "y", "1", "1.0", "correct", "right"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0", "0.0", "incorrect", "wrong"), False),
}


class Exchange(NamedTuple):
    prompt: Any
    answer: Any  # None if the row has none
    only_calls_tool: bool = False


class Table(Validated):
    path: Path
    prompt_column: str = "prompt"
    answer_column: str = "answer"
    encoding: str = "utf-8-sig"

    def records(self) -> Iterator[Record]:
        return read_table(self.path, [self.prompt_column, "messages"], self.encoding)

    def exchange(self, record: Record) -> Exchange:
        """In a chat log without an answer column, the last message is the answer."""
        if record.problem:
            raise InputError(record.problem)
        answer = _as_text(cell(record, self.answer_column))
        prompt = cell(record, self.prompt_column)
        if _is_blank(prompt):
            prompt = cell(record, "messages")
        if prompt is None:
            raise self.missing(record, self.prompt_column)
        prompt = _messages_in(_as_text(prompt))
        last = prompt[-1] if isinstance(prompt, list) and prompt else None
        if not (isinstance(last, Mapping) and last.get("role") == "assistant"):
            return Exchange(prompt, answer)
        logged = _text_of(last.get("content"))
        if not _is_blank(answer) and answer != logged:
            return Exchange(prompt, answer)
        return Exchange(prompt[:-1], logged, _is_blank(logged) and bool(last.get("tool_calls")))

    def example(self, record: Record) -> dict[str, Any]:
        """The row as `calibrate` takes it."""
        prompt, answer, _ = self.exchange(record)
        label, references = cell(record, "correct"), cell(record, "answers")
        correct = None if _is_blank(label) else _LABELS.get(str(label).strip().casefold())
        if correct is None and not _is_blank(label):
            raise InputError(f"`correct` is {label!r}. Write true or false.")
        if correct is None and _is_blank(answer):
            answer = None  # The model is to answer.
        return {
            "prompt": prompt,
            "answer": answer,
            "correct": correct,
            "answers": _list(references),
        }

    @staticmethod
    def missing(record: Record, column: str) -> InputError:
        if column_key(column) in map(column_key, record.fields):
            return InputError(f"Its {column!r} is empty.")
        names = ", ".join(map(repr, list(record.fields)[:20]))
        return InputError(
            f"There is no {column!r} among {names}. "
            "Name your columns with --prompt-column and --answer-column."
        )


def cell(record: Record, column: str) -> Any:
    key = column_key(column)
    values = [value for name, value in record.fields.items() if column_key(name) == key]
    if any(value != values[0] for value in values):
        raise InputError(f"Several columns are named {column!r}. Rename all but one.")
    return values[0] if values else None


def _is_blank(value: object) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def _as_text(value: object) -> object:
    """A typed format keeps the answer 1969 as a number."""
    return str(value) if type(value) in (int, float) and value == value else value


def _parsed(value: object) -> object:
    """A CSV cell holds a list as JSON text."""
    if isinstance(value, str) and value.lstrip().startswith("["):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def _messages_in(value: object) -> Any:
    parsed = _parsed(value)
    if not (isinstance(parsed, list) and parsed and all(isinstance(m, dict) for m in parsed)):
        if isinstance(value, str) and value.startswith(("[{'role'", '[{"role"')):
            raise InputError("The messages are not valid JSON. Write them with json.dumps.")
        return value
    # Parquet gives every message the keys of all, and templates test for keys.
    return [{k: v for k, v in m.items() if v is not None or k == "content"} for m in parsed]


def _text_of(content: object) -> object:
    if isinstance(content, list) and all(isinstance(part, dict) for part in content):
        return "\n".join(str(part["text"]) for part in content if part.get("text"))
    return "" if content is None else content


def _list(references: object) -> list[object]:
    parsed = _parsed(references)
    if isinstance(parsed, str) and parsed.startswith(("['", '["')):
        raise InputError('`answers` is not a JSON list. Write it as ["Oslo", "Christiania"].')
    texts = parsed if isinstance(parsed, list) else [parsed]
    return [_as_text(text) for text in texts if not _is_blank(text)]
