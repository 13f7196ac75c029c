"""Prints the figures on the test rows."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from sklearn.metrics import f1_score

from benchmarks.data import Row
from benchmarks.grounded.judging import CONTROLS, DEFAULTS, Setup
from epgs_guard import Sentence
from epgs_guard.calibration import intervals


def print_set(name: str, rows: Sequence[Row], setups: Sequence[Setup]) -> None:
    wrong = [row["wrong"] for row in rows]
    print(f"\n{name}: {len(rows)} answers, {sum(wrong)} wrong")
    for control in CONTROLS:
        print(f"  {control:32}AUROC {intervals.auroc(wrong, [row[control] for row in rows])}")
    for setup in setups:
        print_verdicts(setup.name, rows)
    if all(row["spans"] is not None for row in rows):
        scored = [(row, s) for row in rows for s in row[DEFAULTS.name].sentences]
        marked = [_is_marked(row, sentence) for row, sentence in scored]
        risks = [sentence.risk or 0 for _, sentence in scored]
        print(f"  {'its sentences':32}AUROC {intervals.auroc(marked, risks)}")


def print_verdicts(name: str, rows: Sequence[Row]) -> None:
    auroc = intervals.auroc([row["wrong"] for row in rows], [row[name].risk or 0 for row in rows])
    right, wrong = (_share(r[name].flagged for r in rows if r["wrong"] == w) for w in (False, True))
    print(f"  {name:32}AUROC {auroc}; flags right {right}, wrong {wrong}")


def print_f1(rows: Sequence[Row]) -> None:
    wrong, flagged = [row["wrong"] for row in rows], [row[DEFAULTS.name].flagged for row in rows]
    estimate = intervals.bootstrap(
        lambda sample: 100 * f1_score([wrong[n] for n in sample], [flagged[n] for n in sample]),
        len(rows),
    )
    print(f"\nF1 over RAGTruth's tasks: {estimate:.1f}")


def print_errors(rows: Sequence[Row]) -> None:
    """For rows that name their kind of error, and the words that contradict it."""
    by_error = defaultdict(list)
    for row in rows:
        by_error[row["error"]].append(row[DEFAULTS.name])
    for error, verdicts in sorted(by_error.items(), key=str):
        kinds = [verdict.kind for verdict in verdicts]
        counts = ", ".join(f"{kinds.count(kind)} {kind}" for kind in sorted(set(kinds)))
        print(f"  {error or 'right':16}of {len(kinds)}: {counts}")
    cited = _share(_cites_evidence(row) for row in rows if row["wrong"] and row["evidence"])
    print(f"  the first citation holds the evidence in {cited}")


def _cites_evidence(row: Row) -> bool:
    """Most of either must lie within the other."""
    marked = [s for s in row[DEFAULTS.name].sentences if _is_marked(row, s) and s.citations]
    if not marked:
        return False
    best = max(marked, key=lambda sentence: sentence.risk).citations[0]
    start = row["source"].index(row["evidence"])
    shared = min(best.end, start + len(row["evidence"])) - max(best.start, start)
    return bool(2 * shared > min(len(row["evidence"]), len(best.text)))


def _is_marked(row: Row, sentence: Sentence) -> bool:
    return any(s["start"] < sentence.end and s["end"] > sentence.start for s in row["spans"])


def _share(outcomes: Iterable[bool]) -> str:
    listed = list(outcomes)
    return f"{intervals.share(sum(listed), len(listed)):.1%}"
