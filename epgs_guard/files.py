"""Writing files without losing any."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

from epgs_guard.errors import InputError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft to write, which takes the place of `path` only once it is whole."""
    draft = path.with_name(f".{uuid4().hex[:8]}.{path.name}")
    try:
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def require_distinct(source: Path, *outputs: Path | None) -> None:
    """No output may be the input or another output, under any name or link."""
    taken = [source]
    for path in filter(None, outputs):
        for other in taken:
            both_exist = path.exists() and other.exists()
            if path.resolve() == other.resolve() or (both_exist and path.samefile(other)):
                raise InputError(f"Writing {path} would overwrite {other}. Choose another name.")
        if path.is_dir() or not os.access(path.parent, os.W_OK):
            raise InputError(f"Cannot write {path}. Name a file in a folder that you can write to.")
        taken.append(path)
