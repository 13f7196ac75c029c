"""How well verdicts tell wrong answers from right ones: `python -m benchmarks.accuracy`.

Every set runs through `check_batch`. Scores are kept under `runs/`, so a stopped run resumes.
"""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from benchmarks.data import DATA, RUNS, Row, read_rows, run_resumably
from benchmarks.everyday import everyday_answers
from benchmarks.intervals import auroc, share
from epgs_guard import EPGSDetector
from epgs_guard.loading import load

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


def share_flagged(rows: Sequence[Row], correct: bool) -> str:
    flags = [row["flagged"] for row in rows if row["correct"] == correct]
    return share(sum(flags), len(flags))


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
