"""Rebuild the shipped calibrations: `python -m benchmarks.fit_heads`.

Answers and evidence are kept under `runs/`, so a stopped run resumes and a refit takes seconds.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import typer
from sklearn.metrics import roc_auc_score

from benchmarks.data import DATA, RUNS, Row, run_resumably
from benchmarks.everyday import everyday_answers
from benchmarks.fit_answers import own_answers
from epgs_guard.calibration import features
from epgs_guard.calibration.fitting import Example, fit_head, held_out_risks, threshold_for
from epgs_guard.calibration.head import Calibration
from epgs_guard.calibration.shipped import HEADS
from epgs_guard.errors import EmptyAnswerError
from epgs_guard.evidence import Evidence
from epgs_guard.loading import load
from epgs_guard.planning import Item
from epgs_guard.scorer import Outcome, Scorer
from epgs_guard.settings import Settings
from epgs_guard.verdict import CalibrationInfo

MODELS = ("SmolLM2-135M-Instruct", "SmolLM2-360M-Instruct", "SmolLM2-1.7B-Instruct")
FALSE_ALARMS = 0.1
# Most of the answers fitted on are wrong; most answers in real traffic are right.
BASE_RATE = 0.2


class FitSet(NamedTuple):
    own: list[Example]
    everyday: list[Example]


def collect(name: str, data: Path, runs: Path) -> FitSet:
    model, tokenizer = load(f"HuggingFaceTB/{name}")
    scorer = Scorer(model, tokenizer, Settings())

    def examples(rows: list[Row], chat: bool) -> list[Example]:
        def measure(batch: Sequence[Row]) -> list[Row]:
            outcomes = scorer.score([Item(row["prompt"], row["answer"], chat) for row in batch])
            return [{"evidence": _stored(outcome)} for outcome in outcomes]

        return [
            Example(Evidence(**row["evidence"]), not row["correct"], row["part"], row["question"])
            for row in run_resumably(rows, runs / name / "fit_evidence.jsonl", measure, batch=64)
            if row["evidence"]
        ]

    own = own_answers(model, tokenizer, data, runs / name / "fit_answers.jsonl")
    return FitSet(examples(own, chat=False), examples(everyday_answers(held_out=False), chat=True))


def _stored(outcome: Outcome) -> Row | None:
    if isinstance(outcome, Exception) and not isinstance(outcome, EmptyAnswerError):
        raise outcome
    return outcome.model_dump() if isinstance(outcome, Evidence) else None


def calibrate(name: str, fit_set: FitSet, fingerprint: str | None) -> Calibration:
    names = features.ALL if fingerprint else features.SCALE_FREE
    examples = fit_set.own + fit_set.everyday
    risks = held_out_risks(examples, names, BASE_RATE)
    right = [risk for risk, example in zip(risks, examples, strict=True) if not example.wrong]

    own_wrong = [example.wrong for example in fit_set.own]
    print(
        f"{name}: {len(examples)} answers, {len(right)} right. On the model's own, cross-validated "
        f"AUROC {roc_auc_score(own_wrong, risks[: len(own_wrong)]):.3f}, NLL "
        f"{roc_auc_score(own_wrong, [e.evidence.signals.nll for e in fit_set.own]):.3f}"
    )
    return Calibration(
        info=CalibrationInfo(
            source="shipped" if fingerprint else "generic",
            name=name,
            threshold=threshold_for(right, FALSE_ALARMS),
            base_rate=BASE_RATE,
        ),
        head=fit_head(examples, names, BASE_RATE),
        model_fingerprint=fingerprint,
    )


def main(data: Path = DATA, runs: Path = RUNS, output: Path = HEADS) -> None:
    fit_sets = {name: collect(name, data, runs) for name in MODELS}
    pooled = FitSet(
        [example for fit_set in fit_sets.values() for example in fit_set.own],
        [example for fit_set in fit_sets.values() for example in fit_set.everyday],
    )
    calibrations = [
        calibrate(name, fit_set, fit_set.own[0].evidence.model_fingerprint)
        for name, fit_set in fit_sets.items()
    ]
    output.mkdir(parents=True, exist_ok=True)
    for calibration in [*calibrations, calibrate("any-model", pooled, None)]:
        path = output / f"{calibration.info.name}.json"
        path.write_text(calibration.model_dump_json(indent=2) + "\n")


if __name__ == "__main__":
    typer.run(main)
