"""Lines of JSON that are appended to as work is done, so that a killed job resumes."""

import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any


class Journal:
    def __init__(self, path: Path) -> None:
        self.path = path

    def lines(self) -> Iterator[bytes]:
        """What is written so far. A line that a kill cut short is removed."""
        if not self.path.exists():
            return
        with self.path.open("rb") as file:
            for line in iter(file.readline, b""):
                if line.startswith(b"{") and not line.endswith(b"\n"):
                    self.remove_last(line)
                    return
                yield line

    def remove_last(self, line: bytes) -> None:
        os.truncate(self.path, self.path.stat().st_size - len(line))

    def append(self, rows: Iterable[dict[str, Any]]) -> None:
        text = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
        with self.path.open("ab") as file:
            # A lone surrogate becomes the escape that JSON has for it.
            file.write(text.encode(errors="backslashreplace"))
            file.flush()
            os.fsync(file.fileno())
