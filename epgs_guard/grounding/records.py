"""The values of JSON within a text, with their keys and offsets.

No parser gives offsets, or reads what tools really return: JSON amid prose, cut off, or printed
by Python.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from epgs_guard.inputs.spans import Bounds

_OPENING = re.compile(r"""(?:\[\s*)?\{\s*(?:"[^"\n]{1,99}"|'[^'\n]{1,99}')\s*:""")
_TOKEN = re.compile(
    r"""\s*+(?:(?P<mark>[]},:]|\[(?!\])|\{(?!\}))|(?P<value>\[\]|\{\}|"(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+'"""
    r"""|[-+.\w]++(?=\s*+(?:[]},]|\Z))))"""
)
_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|_")
_SPELLED = {"true": "yes", "false": "no", "null": "unknown", "none": "unknown"}
_SPELLED |= {"[]": "none", "{}": "none"}


class Value(NamedTuple):
    bounds: Bounds  # with its key
    content: Bounds
    spelled: str  # in words, for true, false, null and what is empty
    key: str
    context: str  # the key above it, and the first field of a record among several


@dataclass
class _Level:
    is_list: bool
    context: str
    names_itself: bool = False
    key: str = ""
    start: int | None = None  # of the key, until its value has come


def records(text: str) -> Iterator[tuple[Bounds, list[Value]]]:
    end = 0
    while opening := _OPENING.search(text, end):
        end, values = _read(text, opening.start())
        yield Bounds(opening.start(), end), values


def _read(text: str, position: int) -> tuple[int, list[Value]]:
    levels: list[_Level] = []
    values: list[Value] = []
    while token := _TOKEN.match(text, position):
        position, mark = token.end(), token["mark"]
        if mark in ("[", "{"):
            levels.append(_opened(levels[-1] if levels else _Level(False, ""), mark == "["))
        elif mark in ("]", "}"):
            levels.pop()
            if not levels:
                break
        elif not mark:
            level, bounds = levels[-1], Bounds(*token.span("value"))
            is_quoted = token["value"][0] in "\"'"
            content = Bounds(bounds.start + is_quoted, bounds.end - is_quoted)
            if not level.is_list and level.start is None:
                level.key, level.start = _WORD_BREAK.sub(" ", content.of(text)), bounds.start
                continue
            spelled = _SPELLED.get(token["value"].lower(), "")
            whole = Bounds(level.start or bounds.start, bounds.end)
            values.append(Value(whole, content, spelled, level.key, level.context))
            if level.names_itself:
                level.context = f"{level.context} ({level.key} {content.of(text)[:40]})".strip()
            level.start, level.names_itself = None, False
    return position, values


def _opened(outer: _Level, is_list: bool) -> _Level:
    outer.start = None
    if is_list:
        return _Level(True, outer.context, key=outer.key)
    record = outer.context[outer.context.find("(") :] if "(" in outer.context else ""
    context = outer.key if outer.is_list else f"{outer.key} {record}".strip()
    return _Level(False, context, names_itself=outer.is_list)
