"""Sources as a table's cell holds them: one text, a list, or a list written out."""

import ast
import json
import re
from contextlib import suppress

from epgs_guard.inputs.messages import as_json
from epgs_guard.inputs.sources import document_text

_REFERENCE = re.compile(
    r"(?!\s*[\[{])[!-~]++(?:(?:(?<=[,;|]) |\n)[!-~]++)*+|[\w ()/-]{1,80}\.[a-z]{2,4}"
)


def sources_in(cell: object) -> list[str] | None:
    """None if the cell is empty. A record that is no document is a source itself."""
    value = _list_in(cell.strip()) or cell if isinstance(cell, str) else cell
    if value is None or value != value or (isinstance(value, str) and not value.strip()):
        return None
    entries = [] if value == "[]" else value if isinstance(value, list) else [value]
    texts = ((entry, document_text("" if entry is None else entry)) for entry in entries)
    return [as_json(entry) if text is None else text for entry, text in texts]


def unless_references(texts: list[str] | None) -> list[str] | None:
    """Logs also keep links, file names and ids under the name `sources`."""
    return None if texts and all(_REFERENCE.fullmatch(text.strip()) for text in texts) else texts


def _list_in(text: str) -> object:
    # pandas writes a list into a CSV file as Python prints it.
    for parse in (json.loads, ast.literal_eval) if text.startswith("[") else ():
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return parse(text)
    return None
