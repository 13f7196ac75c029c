"""The paper's tables, from a run's scores."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.stats import pearsonr, spearmanr

from benchmarks.reproduce.cells import (
    MIN_IN_CLASS,
    TOO_FEW,
    auroc,
    cell,
    counts,
    has_enough,
    table,
)
from benchmarks.reproduce.cost import STEPS_OF
from benchmarks.reproduce.experiments import ABLATIONS, METHODS, SIGMAS, TEMPERATURES
from benchmarks.reproduce.labels import LABELLERS
from benchmarks.reproduce.presets import paper_figures
from benchmarks.reproduce.questions import SETS
from benchmarks.reproduce.results import Results, Scores
from epgs_guard.calibration.intervals import bootstrap
from epgs_guard.risk.report import Estimate

BERTSCORE, SQUAD_F1, OURS = LABELLERS
GAINS = (
    ("epgs", "nll"),
    ("epgs", "se"),
    ("epgs", "lne"),
    ("default", "nll_of_claims"),
    ("thorough", "nll_of_claims"),
)
ABLATION_TITLES = {
    "location": "Location (Table 3)",
    "sigma": "σ (Table 4)",
    "perturbation": "Perturbation (Table 8)",
    "masker": "Masker (Table 9)",
}


class Tables:
    def __init__(self, results: Results) -> None:
        self._results = results
        self._paper = paper_figures(results.run.preset)

    def preface(self) -> str:
        run = self._results.run
        return (
            f"# {run.model}\n\nIn {run.dtype} on {run.device}, with questions from {run.source}. "
            f"Entailment is by {run.judge}, and BERTScore by {run.bertscore_model}.\n\n"
            "AUROCs take wrong answers as positive, and have 95% bootstrap intervals. "
            f'"{TOO_FEW}" means fewer than {MIN_IN_CLASS} right or wrong answers. An answer that '
            "is empty or claims nothing is left out for every method.\n"
        )

    def all(self) -> Iterator[str]:
        """One for each experiment that was run. The main table comes first."""
        for experiment, title, labeller, in_paper in (
            ("general", "General detection (Tables 1, 6, 7)", BERTSCORE, "general"),
            ("general", "General detection (Table 5)", SQUAD_F1, "general_by_squad_f1"),
            ("general", "General detection", OURS, ""),
            ("stubborn", "The stubborn subset (Table 2)", BERTSCORE, "stubborn"),
            ("stubborn", "The stubborn subset", OURS, ""),
        ):
            if scores := self._results.scores(experiment):
                yield self._detection(title, scores, labeller, in_paper)
        for experiment in ABLATIONS:
            if scores := self._results.scores(experiment):
                yield self._ablation(experiment, scores)
        for experiment, draw in (
            ("noise_ratio", self._noise_ratio),
            ("cost", _cost),
            ("temperature", _temperature),
            ("hessian", _hessian),
        ):
            if scores := self._results.scores(experiment):
                yield draw(scores)

    def _detection(self, title: str, scores: Scores, labeller: str, in_paper: str) -> str:
        frames = {name: frame.dropna() for name, frame in scores.items()}
        rows = [
            ["Right / wrong", *(counts(frame, labeller) for frame in frames.values())],
            ["Left out", *(str(len(scores[name]) - len(frames[name])) for name in frames)],
        ]
        for method, row in METHODS.items():
            cells = (
                cell(auroc(frame, labeller, method), self._paper.get((in_paper, name, method)))
                for name, frame in frames.items()
            )
            rows.append([row, *cells])
        for method, other in GAINS:
            gains = (auroc(frame, labeller, method, minus=other) for frame in frames.values())
            row = f"{METHODS[method]} − {METHODS[other]}"
            rows.append([row, *(cell(gain, form="+.3f") for gain in gains)])
        return table(f"{title}, labelled by {LABELLERS[labeller]}", _header(frames), rows)

    def _ablation(self, experiment: str, scores: Scores) -> str:
        columns = _by_labeller(scores)
        rows = [["Right / wrong", *(counts(frame, labeller) for _, frame, labeller in columns)]]
        for variant in (*ABLATIONS[experiment], "nll"):
            cells = (
                cell(
                    auroc(frame, labeller, variant),
                    self._paper.get((experiment, name, variant)) if labeller == BERTSCORE else None,
                )
                for name, frame, labeller in columns
            )
            rows.append([METHODS.get(variant, variant), *cells])
        # The variants share their answers, so a paired difference says more than two intervals.
        (own,) = (variant for variant, changes in ABLATIONS[experiment].items() if not changes)
        for variant in ABLATIONS[experiment]:
            if variant != own:
                gains = (auroc(frame, by, variant, minus=own) for _, frame, by in columns)
                rows.append([f"{variant} − {own}", *(cell(gain, form="+.3f") for gain in gains)])
        return table(ABLATION_TITLES[experiment], _labelled_header(columns), rows)

    def _noise_ratio(self, scores: Scores) -> str:
        rows = [
            [sigma]
            + [
                cell(_mean(frame[sigma]), self._paper.get(("noise_ratio", name, sigma)), ".4g")
                for name, frame in scores.items()
            ]
            for sigma in map(str, SIGMAS)
        ]
        return table("‖δ‖ / ‖E‖ for each σ (Table 10)", _header(scores), rows)


def _cost(scores: Scores) -> str:
    def figures(frame: Any, steps: list[str]) -> str:
        seconds = sum(frame[f"seconds:{step}"].mean() for step in steps)
        peak = max(frame[f"bytes:{step}"].max() for step in steps)
        return f"{seconds:.3g} s, {peak / 1e6:,.0f} MB"

    rows = [
        [method, *(figures(frame, steps) for frame in scores.values())]
        for method, steps in STEPS_OF.items()
    ]
    return table("Time for each question, and extra memory (Table 11)", _header(scores), rows)


def _temperature(scores: Scores) -> str:
    columns = _by_labeller(scores)
    rows = [
        [f"T = {temperature}, {METHODS[score]}"]
        + [
            cell(auroc(frame[frame.temperature == temperature], labeller, score))
            for _, frame, labeller in columns
        ]
        for temperature in TEMPERATURES
        for score in ("epgs", "nll")
    ]
    return table("The answer's temperature (Figure 3)", _labelled_header(columns), rows)


def _hessian(scores: Scores) -> str:
    frames = [frame.dropna() for frame in scores.values()]
    rows = [
        ["Answers", *(str(len(frame)) for frame in frames)],
        [
            "Median probability",
            *(f"{f.probability.median():.2f}" if len(f) else "" for f in frames),
        ],
    ]
    for score in ("epgs", "gradient_norm", "nll"):
        for name, statistic in (("Pearson", pearsonr), ("Spearman", spearmanr)):
            cells = (cell(_correlation(frame, score, statistic)) for frame in frames)
            rows.append([f"{name} with {METHODS[score]}", *cells])
    for labeller in (BERTSCORE, OURS):
        cells = (f"{cell(_sharper(f, labeller))}; {counts(f, labeller)}" for f in frames)
        rows.append([f"Wrong over right answers' mean, by {LABELLERS[labeller]}", *cells])
    return table("The top Hessian eigenvalue (Figure 2)", _header(scores), rows)


def _correlation(frame: Any, score: str, statistic: Any) -> Estimate | None:
    if len(frame) < MIN_IN_CLASS:
        return None
    pairs = frame[["sharpness", score]].to_numpy()
    return bootstrap(lambda sample: float(statistic(*pairs[sample].T)[0]), len(frame))


def _sharper(frame: Any, labeller: str) -> Estimate | None:
    if not has_enough(frame, labeller):
        return None
    sharpness, right = frame.sharpness.to_numpy(), frame[labeller].to_numpy(bool)
    return bootstrap(
        lambda s: float(sharpness[s][~right[s]].mean() / sharpness[s][right[s]].mean()), len(frame)
    )


def _mean(column: Any) -> Estimate:
    values = np.asarray(column)
    return bootstrap(lambda sample: float(values[sample].mean()), len(values))


def _by_labeller(scores: Scores) -> list[tuple[str, Any, str]]:
    return [(name, f.dropna(), by) for name, f in scores.items() for by in (BERTSCORE, OURS)]


def _header(scores: Scores) -> list[str]:
    return ["", *(SETS[name].title for name in scores)]


def _labelled_header(columns: list[tuple[str, Any, str]]) -> list[str]:
    return ["", *(f"{SETS[name].title}, by {LABELLERS[by]}" for name, _, by in columns)]
