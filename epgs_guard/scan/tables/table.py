"""A table's rows → prompts, answers and labels."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from epgs_guard.errors import InputError
from epgs_guard.inputs.replies import text_of
from epgs_guard.inputs.source_cells import sources_in, unless_references
from epgs_guard.scan.tables.reading import read_table
from epgs_guard.scan.tables.records import Record, column_key
from epgs_guard.validation import Validated

_LABELS = {
    **dict.fromkeys(("true", "t", "yes", "y", "1", "1.0", "correct", "right"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0", "0.0", "incorrect", "wrong"), False),
}


class Case(NamedTuple):
    """The arguments of `check`."""

    prompt: Any
    answer: Any  # None if the row has none
    tools: Any = None
    template_arguments: Any = None
    sources: Any = None


class Table(Validated):
    path: Path
    prompt_column: str = "prompt"
    answer_column: str = "answer"
    sources_column: str | None = None  # None takes `sources`, where a row has that
    encoding: str = "utf-8-sig"

    def records(self) -> Iterator[Record]:
        return read_table(self.path, [self.prompt_column, "messages"], self.encoding)

    def case(self, record: Record) -> Case:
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
        is_reply = isinstance(last, Mapping) and last.get("role") == "assistant"
        if is_reply and (_is_blank(answer) or answer in (last, text_of(last))):
            prompt, answer = prompt[:-1], last
        if answer and str(cell(record, "finish_reason")).strip().casefold() == "length":
            message = answer if isinstance(answer, Mapping) else {"content": answer}
            answer = {**message, "finish_reason": "length"}
        # Logs also keep other things under these names, such as the tools that were used.
        tools = _objects_in(cell(record, "tools"))
        arguments = _parsed(cell(record, "template_arguments"), opening="{")
        if isinstance(arguments, Mapping):  # Parquet gives every row the keys of all.
            arguments = {name: value for name, value in arguments.items() if value is not None}
        arguments = None if _is_blank(arguments) else arguments
        return Case(prompt, answer, tools, arguments, self._sources(record))

    def _sources(self, record: Record) -> list[str] | None:
        column = self.sources_column or "sources"
        if self.sources_column and column_key(column) not in map(column_key, record.fields):
            raise self.missing(record, column)
        texts = sources_in(cell(record, column))
        return texts if self.sources_column else unless_references(texts)

    def example(self, record: Record) -> dict[str, Any]:
        """The row as `calibrate` takes it."""
        case = self.case(record)
        label, references = cell(record, "correct"), cell(record, "answers")
        correct = None if _is_blank(label) else _LABELS.get(str(label).strip().casefold())
        if correct is None and not _is_blank(label):
            raise InputError(f"`correct` is {label!r}. Write true or false.")
        if correct is None and _is_blank(case.answer):
            case = case._replace(answer=None)  # The model is to answer.
        return case._asdict() | {"correct": correct, "answers": _list(references)}

    @staticmethod
    def missing(record: Record, column: str) -> InputError:
        if column_key(column) in map(column_key, record.fields):
            return InputError(f"Its {column!r} is empty.")
        names = ", ".join(map(repr, list(record.fields)[:20]))
        return InputError(
            f"There is no {column!r} among {names}. "
            "Name your columns with --prompt-column, --answer-column and --sources-column."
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


def _parsed(value: object, opening: str = "[") -> Any:
    """A CSV cell holds a list as JSON text."""
    if isinstance(value, str) and value.lstrip().startswith(opening):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def _objects_in(value: object) -> list[Any] | None:
    parsed = _parsed(value)
    is_list = isinstance(parsed, list) and parsed and all(isinstance(m, dict) for m in parsed)
    return parsed if is_list else None


def _messages_in(value: object) -> Any:
    messages = _objects_in(value)
    if not messages and isinstance(value, str) and value.startswith(("[{'role'", '[{"role"')):
        raise InputError("The messages are not valid JSON. Write them with json.dumps.")
    return messages or value


def _list(references: object) -> list[object]:
    parsed = _parsed(references)
    if isinstance(parsed, str) and parsed.startswith(("['", '["')):
        raise InputError('`answers` is not a JSON list. Write it as ["Oslo", "Christiania"].')
    texts = parsed if isinstance(parsed, list) else [parsed]
    return [_as_text(text) for text in texts if not _is_blank(text)]
