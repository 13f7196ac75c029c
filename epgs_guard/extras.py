"""Imports that need one of the package's extras."""

from collections.abc import Iterator
from contextlib import contextmanager

from epgs_guard.errors import MissingExtraError


@contextmanager
def needing_extra(name: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"This needs {error.name}, from the {name} extra. "
            f'Run: pip install "epgs-guard[{name}]", or in a checkout: pip install ".[{name}]"'
        ) from error
