"""How well verdicts tell wrong answers from right ones: `python -m benchmarks.accuracy`.

Every set runs through `check_batch`. Scores are kept under `runs/`, so a stopped run resumes.
"""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from scipy.stats import binomtest
from sklearn.metrics import roc_auc_score

from benchmarks.data import DATA, RUNS, Row, read_rows, run_resumably
from benchmarks.everyday import everyday_answers
from epgs_guard import EPGSDetector
from epgs_guard.loading import load

RESAMPLES = 1000
SETS = ("triviaqa_brief", "triviaqa_chat", "nq_brief", "everyday")


def scores(detector: EPGSDetector, chat: bool, rows: Sequence[Row]) -> list[Row]:
    prompts, answers = [row["prompt"] for row in rows], [row["answer"] for row in rows]
    results = []
    for row, verdict in zip(rows, detector.check_batch(prompts, answers, chat=chat), strict=True):
        if verdict.error:
            raise RuntimeError(f"{row['id']} was not checked: {verdict.error}")
        # An unscored answer is let through, so it counts as the safest.
        results.append(
            {
                "kind": verdict.kind,
                "flagged": verdict.flagged,
                "risk": verdict.risk or 0.0,
                "epgs": verdict.epgs or 0.0,
                "nll": verdict.signals.nll if verdict.signals else 0.0,
            }
        )
    return results


def auroc(rows: Sequence[Row], score: str, minus: str | None = None) -> str:
    """An AUROC, or a paired difference of two, with its 95% bootstrap interval."""
    wrong = np.array([not row["correct"] for row in rows])
    columns = [np.array([row[name] for row in rows]) for name in (score, minus) if name]

    def statistic(sample: np.ndarray) -> float:
        first, *others = (roc_auc_score(wrong[sample], column[sample]) for column in columns)
        return float(first - sum(others))

    samples = np.random.default_rng(0).integers(len(rows), size=(RESAMPLES, len(rows)))
    low, high = np.nanpercentile([statistic(sample) for sample in samples], [2.5, 97.5])
    form = "+.3f" if minus else ".3f"
    return f"{statistic(np.arange(len(rows))):{form}} ({low:{form}} to {high:{form}})"


def share_flagged(rows: Sequence[Row], correct: bool) -> str:
    flags = [row["flagged"] for row in rows if row["correct"] == correct]
    low, high = binomtest(sum(flags), len(flags)).proportion_ci(method="wilson")
    return f"{sum(flags) / len(flags):.0%} ({low:.0%} to {high:.0%}) of {len(flags)}"


def report(title: str, rows: Sequence[Row]) -> None:
    unscored = sum(row["kind"] in ("abstained", "no_claims") for row in rows)
    print(f"\n{title}: {len(rows)} answers, {unscored} unscored")
    for score in ("risk", "nll", "epgs"):
        print(f"  AUROC of {score:<10} {auroc(rows, score)}")
    print(f"  risk minus nll      {auroc(rows, 'risk', minus='nll')}")
    print(f"  false alarms        {share_flagged(rows, correct=True)}")
    print(f"  wrong ones caught   {share_flagged(rows, correct=False)}")


def main(
    name: Annotated[str, typer.Argument(help=", ".join(SETS))] = SETS[0],
    model: str = "HuggingFaceTB/SmolLM2-1.7B-Instruct",
    raw_epgs: Annotated[bool, typer.Option(help="σ = 0.1, whole prompt, whole answer.")] = False,
    data: Path = DATA,
    runs: Path = RUNS,
) -> None:
    if name not in SETS:
        raise typer.BadParameter(f"Choose from {', '.join(SETS)}.")
    is_everyday = name == "everyday"
    rows = everyday_answers(True) if is_everyday else read_rows(data / f"answers_{name}.jsonl")
    build = partial(EPGSDetector.paper, masker="whole") if raw_epgs else EPGSDetector
    results = runs / Path(model).name / f"{name}_{'raw_epgs' if raw_epgs else 'defaults'}.jsonl"
    rows = run_resumably(rows, results, partial(scores, build(*load(model)), is_everyday), batch=64)

    for part in dict.fromkeys(row.get("part", name) for row in rows):
        report(part, [row for row in rows if row.get("part", name) == part])
    if consistent := [row for row in rows if row.get("consistent")]:
        report("its consistent rows", consistent)


if __name__ == "__main__":
    typer.run(main)
