"""The main table and the paper's two figures, as pictures."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from benchmarks.reproduce.cells import TOO_FEW, auroc
from benchmarks.reproduce.experiments import METHODS, TEMPERATURES
from benchmarks.reproduce.questions import SETS
from benchmarks.reproduce.results import Results
from benchmarks.reproduce.tables import BERTSCORE, OURS
from epgs_guard.risk.report import Estimate

COLOURS = {BERTSCORE: ("tab:gray", "by BERTScore"), OURS: ("tab:blue", "by our labeller")}


def draw_plots(results: Results, folder: Path) -> None:
    for experiment, draw in (
        ("general", _detection),
        ("temperature", _temperature),
        ("hessian", _hessian),
    ):
        if scores := results.scores(experiment):
            figure = Figure((2 + 3 * len(scores), 4.5), layout="constrained")
            row = figure.subplots(1, len(scores), sharey=True, squeeze=False)[0]
            legend: dict[str, Any] = {}
            for axes, (name, frame) in zip(row, scores.items(), strict=True):
                axes.set_title(SETS[name].title)
                draw(axes, frame.dropna())
                handles, labels = axes.get_legend_handles_labels()
                legend |= dict(zip(labels, handles, strict=True))
                if not handles:
                    axes.text(0.5, 0.5, TOO_FEW, ha="center", transform=axes.transAxes)
            if legend:
                figure.legend(legend.values(), legend, loc="outside lower center", ncols=2)
            figure.savefig(folder / f"{experiment}.png", dpi=110)


def _detection(axes: Any, frame: Any) -> None:
    axes.set(yticks=range(len(METHODS)), yticklabels=METHODS.values(), xlabel="AUROC")
    axes.set(xlim=(0.2, 1), ylim=(len(METHODS) - 0.5, -0.5))
    axes.axvline(0.5, color="lightgray")
    for shift, (labeller, (colour, label)) in zip((-0.15, 0.15), COLOURS.items(), strict=True):
        if found := [e for method in METHODS if (e := auroc(frame, labeller, method))]:
            places = [number + shift for number in range(len(found))]
            values, errors = _bars(found)
            axes.errorbar(values, places, xerr=errors, fmt="o", color=colour, label=label)


def _temperature(axes: Any, frame: Any) -> None:
    axes.set(xlabel="temperature", ylabel="AUROC, by BERTScore", xlim=(0, 1.1))
    for score in ("epgs", "nll"):
        at = {t: auroc(frame[frame.temperature == t], BERTSCORE, score) for t in TEMPERATURES}
        if found := {temperature: e for temperature, e in at.items() if e}:
            values, errors = _bars(list(found.values()))
            axes.errorbar(list(found), values, errors, fmt="o-", capsize=3, label=METHODS[score])


def _hessian(axes: Any, frame: Any) -> None:
    axes.set(xlabel="EPGS", ylabel="top Hessian eigenvalue")
    for right, label in ((1, "right"), (0, "wrong")) if len(frame) else ():
        own = frame[frame[OURS] == right]
        axes.scatter(own.epgs, own.sharpness, s=14, label=label)


def _bars(estimates: Sequence[Estimate]) -> tuple[list[float], list[list[float]]]:
    below = [max(e.value - e.low, 0) for e in estimates]
    return [e.value for e in estimates], [below, [max(e.high - e.value, 0) for e in estimates]]
