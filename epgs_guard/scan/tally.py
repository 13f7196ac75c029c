"""Counts of a scan's verdicts."""

from collections import Counter
from dataclasses import dataclass, field

from epgs_guard.verdict import Verdict


@dataclass
class Tally:
    kinds: Counter[str] = field(default_factory=Counter)
    flagged: int = 0  # rows that were not checked count too
    unfinished_line: int | None = None

    @property
    def rows(self) -> int:
        return self.kinds.total()

    def add(self, verdict: Verdict) -> None:
        self.kinds[verdict.kind] += 1
        self.flagged += verdict.flagged

    def __str__(self) -> str:
        kinds = ", ".join(f"{count:,} {kind}" for kind, count in self.kinds.most_common())
        counts = f"{self.flagged:,} of {self.rows:,} rows are flagged. Kinds: {kinds}."
        if line := self.unfinished_line:
            return f"{counts} Line {line:,} is half written, and waits for the next run."
        return counts
