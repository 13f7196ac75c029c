"""Judging stored answers, and printing figures about them with 95% intervals."""

from collections.abc import Sequence

from benchmarks.data import Row
from epgs_guard import Calibration
from epgs_guard.calibration import intervals
from epgs_guard.risk.head import riskiest, scored_sentences
from epgs_guard.risk.verdicts import verdict_for, would_repeat
from epgs_guard.signals.sentences import SentenceEvidence

# With fewer answers in a class, an AUROC says next to nothing.
MIN_IN_CLASS = 10


def judged(rows: Sequence[Row], calibration: Calibration) -> list[Row]:
    """An unscored answer is let through, so it counts as the safest."""
    results = []
    for row in rows:
        scores: Row = {"risk": 0.0, "nll": 0.0, "flagged": False, "repeats": False, "verdict": None}
        if evidence := row["evidence"]:
            verdict = verdict_for(evidence, calibration)
            sentence = riskiest(scored_sentences(evidence, calibration.heads)).sentence
            scores = {
                "risk": verdict.risk,
                "nll": evidence.signals.nll,
                "flagged": verdict.flagged,
                "repeats": isinstance(sentence, SentenceEvidence) and would_repeat(sentence),
                "verdict": verdict,
            }
        results.append(row | scores)
    return results


def share_of(flags: Sequence[bool]) -> str:
    return f"{intervals.share(sum(flags), len(flags)):.0%} of {len(flags)}" if flags else "none"


def report(title: str, rows: Sequence[Row], score: str = "risk") -> None:
    wrong = [not row["correct"] for row in rows]
    print(f"{title}: {len(rows)} rows, {sum(wrong)} wrong")
    if min(sum(wrong), len(rows) - sum(wrong)) >= MIN_IN_CLASS:
        scores, nll = ([row[name] for row in rows] for name in (score, "nll"))
        print(
            f"  AUROC {intervals.auroc(wrong, scores)}; NLL {intervals.auroc(wrong, nll)}; "
            f"gain {intervals.auroc(wrong, scores, minus=nll):+.3f}"
        )
    if rows and "flagged" in rows[0]:
        alarms, caught = ([r["flagged"] for r in rows if r["correct"] == c] for c in (True, False))
        print(f"  false alarms {share_of(alarms)}; caught {share_of(caught)}")
