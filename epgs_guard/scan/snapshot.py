"""A file's rows as they were when a scan began, though the file may be a log that changes."""

from collections.abc import Iterator
from itertools import islice

from epgs_guard.errors import InputError
from epgs_guard.scan.tables.records import Record
from epgs_guard.scan.tables.table import Table

BATCH = 64


class Snapshot:
    """It keeps a digest for each batch, so that the rows can be read again in little memory."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._digests: list[int] = []
        self.size = 0
        self.unfinished: Record | None = None  # a last line that is still being written
        for batch in _in_batches(self._finished_records()):
            self._digests.append(_digest(batch))
            self.size += len(batch)

    def records(self) -> Iterator[Record]:
        return (record for batch in self.batches() for record in batch)

    def batches(self, start: int = 0) -> Iterator[list[Record]]:
        batches = _in_batches(islice(self._table.records(), self.size))
        for number, digest in enumerate(self._digests):
            if _digest(batch := next(batches, [])) != digest:
                raise InputError(
                    f"{self._table.path} was cut or rewritten during the scan, after its first "
                    f"{number * BATCH:,} of {self.size:,} rows. Those that were checked are kept. "
                    "Scan a copy that does not change."
                )
            if rest := batch[max(start - number * BATCH, 0) :]:
                yield rest

    def _finished_records(self) -> Iterator[Record]:
        for record in self._table.records():
            if record.is_unfinished:
                self.unfinished = record
                return
            yield record


def _in_batches(records: Iterator[Record]) -> Iterator[list[Record]]:
    while batch := list(islice(records, BATCH)):
        yield batch


def _digest(batch: list[Record]) -> int:
    return hash(repr(batch))
