"""Rebuild the shipped calibrations: `python -m benchmarks.accuracy.fit_heads`.

Answers and evidence are kept under `runs/`, so a stopped run resumes and a refit takes seconds.
"""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import typer
from scipy.optimize import brentq
from scipy.special import expit, logit

from benchmarks.accuracy.labels import labelled, labelled_sentences
from benchmarks.accuracy.parts import fit_parts
from benchmarks.accuracy.store import Store
from benchmarks.data import DATA, RUNS, Row
from epgs_guard.calibration.conformal import threshold_for
from epgs_guard.calibration.fitting import (
    Freedom,
    Labelled,
    balance,
    fit_head,
    held_out_log_odds,
    regress,
)
from epgs_guard.risk.binding import Binding
from epgs_guard.risk.calibration import Calibration
from epgs_guard.risk.head import Head, Term
from epgs_guard.risk.shipped import HEADS
from epgs_guard.settings import Settings
from epgs_guard.signals import second_look
from epgs_guard.signals.catalogue import all_signals, features_of
from epgs_guard.verdict import CalibrationInfo

COSTLY_PARTS = """
    fit_popqa fit_nq_brief fit_triviaqa_brief fit_triviaqa_chat fit_squad fit_halueval fit_wikibio
    fit_mushroom
    """.split()
SIDE_FACTS = "fit_side_facts"
# Each with the share of those parts that it is fitted on.
MODELS = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": 0.3,
    "HuggingFaceTB/SmolLM2-360M-Instruct": 0.4,
    "HuggingFaceTB/SmolLM2-1.7B-Instruct": 1.0,
}
FALSE_ALARMS = 0.1
# Most of the answers fitted on are wrong; most answers in real traffic are right.
BASE_RATE = 0.2
# A right answer of this many sentences of prose is flagged as often as a right short one.
PROSE_SENTENCES = 6

SIDE_FACT_GAP = "side_fact_gap_to_likeliest"  # fitted last, on rows of its own
SCALE_FREE = [
    name for s in all_signals() if s.is_scale_free for name in s.numbers if name != SIDE_FACT_GAP
]
# The spreads were chosen by cross-validation. Repeating the question gets less, since alias match
# never counts a word of the question as right.
SPREADS = dict.fromkeys(SCALE_FREE, 0.5) | {"share_repeating_question": 0.15}
# Unbounded, a mix of own and foreign answers teaches some doubts to lower the risk.
OWN = Freedom(SPREADS | {"gradient_per_error": 0.5}, {"hidden_state": 0.8}, rising=SCALE_FREE)
GENERIC = Freedom(SPREADS, {}, rising=SCALE_FREE)
THOROUGH = Freedom(
    dict.fromkeys(second_look.SIGNAL.numbers, 0.3),
    {},
    rising=("question_mean_surprise", "question_peak_surprise"),
)


def fit_rows(model: str, data: Path, runs: Path) -> list[Row]:
    store, rows = Store(model, runs), []
    for part in fit_parts(data):
        if part.name in COSTLY_PARTS:
            part = part._replace(rows=part.rows[: round(MODELS[model] * len(part.rows))])
        rows += labelled(store.rows(part))
    return rows


def calibrations(name: str, rows: Sequence[Row], fingerprint: str | None) -> list[Calibration]:
    """The default calibration and the thorough one. Without a fingerprint, the generic ones."""
    freedom = OWN if fingerprint else GENERIC
    sentences = [s for row in rows if row["part"] != SIDE_FACTS for s in labelled_sentences(row)]
    side_facts = [s for row in rows if row["part"] == SIDE_FACTS for s in labelled_sentences(row)]
    answers, prose = ([s for s in sentences if s.sentence.role == r] for r in ("answer", "prose"))
    head, odds = (
        fit_head(answers, freedom, BASE_RATE),
        held_out_log_odds(answers, freedom, BASE_RATE),
    )
    prose_head = fit_head(prose, freedom, BASE_RATE)
    prose_odds = held_out_log_odds(prose, freedom, BASE_RATE)

    def of_right(fitted: Sequence[Labelled], odds: Sequence[float]) -> list[float]:
        # Users' models are mostly larger than ours, so the last, the largest, sets thresholds.
        pairs = zip(fitted, odds, strict=True)
        model = rows[-1].get("model", "")
        return [value for row, value in pairs if not row.wrong and row.source.endswith(model)]

    def calibration(head: Head, odds: Sequence[float], thorough: bool) -> Calibration:
        head, odds = _with_side_facts(head, answers, odds, side_facts)
        threshold = threshold_for(of_right(answers, odds), FALSE_ALARMS)
        intercept = prose_head.intercept + threshold - _prose_threshold(of_right(prose, prose_odds))
        return Calibration(
            info=CalibrationInfo(
                source="shipped" if fingerprint else "generic",
                name=name + "-thorough" * thorough,
                threshold=expit(threshold),
                base_rate=BASE_RATE,
                false_alarms=FALSE_ALARMS,
            ),
            binding=Binding.of(fingerprint, Settings(thorough=thorough)),
            heads={"answer": head, "prose": prose_head.model_copy(update={"intercept": intercept})},
        )

    return [calibration(head, odds, False), calibration(*_thorough(answers, head, odds), True)]


def _thorough(
    answers: Sequence[Labelled], head: Head, odds: Sequence[float]
) -> tuple[Head, list[float]]:
    """The head corrected by the second look, and each answer's held-out log-odds under it."""
    names = second_look.SIGNAL.numbers
    looked = [i for i, answer in enumerate(answers) if features_of(answer.sentence, names)]
    rows, start = [answers[i] for i in looked], [odds[i] for i in looked]
    corrected = fit_head(rows, THOROUGH, BASE_RATE, head, start)
    trust = corrected.terms["fact_surprise"].weight / head.terms["fact_surprise"].weight
    # The correction has three weights, so only the first head's share needs holding out.
    return corrected, [
        corrected.log_odds(answer.sentence) + trust * (own - head.log_odds(answer.sentence))
        for answer, own in zip(answers, odds, strict=True)
    ]


def _with_side_facts(
    head: Head, answers: Sequence[Labelled], odds: Sequence[float], side_facts: Sequence[Labelled]
) -> tuple[Head, list[float]]:
    """The head with a weight for side facts, and each answer's held-out log-odds under it.

    No other weight moves, since the side facts are easy and their key claims all right.
    """
    rows = [*answers, *side_facts]
    gaps = np.array([[features_of(row.sentence, [SIDE_FACT_GAP])[SIDE_FACT_GAP]] for row in rows])
    start = np.array([*odds, *(head.log_odds(row.sentence) for row in side_facts)])
    wrong = np.array([row.wrong for row in rows])
    _, weight = regress(gaps, wrong, balance(rows), start - logit(BASE_RATE), np.array([True]))
    terms = head.terms | {SIDE_FACT_GAP: Term(weight=weight, centre=0)}
    moved = start + weight * gaps[:, 0]
    return head.model_copy(update={"terms": terms}), moved[: len(answers)].tolist()


def _prose_threshold(right_odds: Sequence[float]) -> float:
    def excess(threshold: float) -> float:
        limits = threshold + np.log(np.arange(1, PROSE_SENTENCES + 1))
        passes = (float(np.mean(np.array(right_odds) <= limit)) for limit in limits)
        return 1 - math.prod(passes) - FALSE_ALARMS

    return float(brentq(excess, min(right_odds) - 1, max(right_odds) + 1))


def main(data: Path = DATA, runs: Path = RUNS, output: Path = HEADS) -> None:
    made, pooled = [], []
    for model in MODELS:
        rows = fit_rows(model, data, runs)
        measured = next(row["evidence"] for row in rows if row["evidence"])
        fingerprint = measured.conditions.weights.fingerprint
        made += calibrations(Path(model).name, rows, fingerprint)
        pooled += [row | {"model": model} for row in rows]
    output.mkdir(parents=True, exist_ok=True)
    for calibration in [*made, *calibrations("any-model", pooled, None)]:
        calibration.save(output / f"{calibration.info.name}.json")


if __name__ == "__main__":
    typer.run(main)
