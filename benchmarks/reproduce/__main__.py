"""`python -m benchmarks.reproduce`"""

import sys
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Annotated

import typer
from transformers.utils import logging

from benchmarks.data import RUNS
from epgs_guard.cli.common import reporting_errors
from epgs_guard.digests import digest
from epgs_guard.engine.loading import load
from epgs_guard.errors import MissingExtraError, SettingsError
from epgs_guard.extras import needing_extra
from epgs_guard.validation import unknown_name

try:
    with needing_extra("bench"):
        from benchmarks.reproduce.experiments import EXPERIMENTS
        from benchmarks.reproduce.lab import Lab
        from benchmarks.reproduce.plots import draw_plots
        from benchmarks.reproduce.presets import BERTSCORE_MODEL, PRESETS, QUICK, for_this_machine
        from benchmarks.reproduce.progress import run_experiments
        from benchmarks.reproduce.questions import SETS, questions_of
        from benchmarks.reproduce.results import Results, Setup
        from benchmarks.reproduce.tables import Tables
except MissingExtraError as error:
    sys.exit(f"Error: {error}")

Option = typer.Option
app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


@app.command()
def main(
    experiments: Annotated[
        list[str] | None,
        typer.Argument(help=f"all, or of {', '.join(EXPERIMENTS)}. Default: the first two."),
    ] = None,
    model: Annotated[str | None, Option(help="Any causal LM's name or folder.")] = None,
    preset: Annotated[str | None, Option(help=f"One of {', '.join(PRESETS)}.")] = None,
    quick: Annotated[bool, Option("--quick", help="Try every experiment, very small.")] = False,
    sets: Annotated[str | None, Option(help=f"With commas, of {', '.join(SETS)}.")] = None,
    questions: Annotated[int | None, Option(min=1, help="For each set.")] = None,
    data: Annotated[Path | None, Option(help="A folder of JSONL, in place of the hub.")] = None,
    output: Annotated[Path | None, Option(help="For scores, tables and plots.")] = None,
    redraw: Annotated[Path | None, Option(help="Only draw, from this folder's scores.")] = None,
    runs: Annotated[Path, Option(help="Where answers and samples are kept.")] = RUNS,
    judge: Annotated[str | None, Option(help="The NLI model for SE and DSE.")] = None,
    bertscore_model: str = BERTSCORE_MODEL,
    dtype: str | None = None,
) -> None:
    """Run the paper's experiments, with its baselines and the controls that it left out."""
    logging.set_verbosity_error()
    with reporting_errors():
        if redraw:
            _draw(Results(redraw), output or runs / "reproduce" / redraw.resolve().name)
            return
        if preset:
            _known("preset", [preset], PRESETS)
        base = PRESETS[preset] if preset else QUICK if quick else for_this_machine()
        size = QUICK if quick else base
        names = _known("set", sets.split(",") if sets else base.sets, SETS)
        if "all" in (experiments := experiments or (["all"] if quick else list(EXPERIMENTS)[:2])):
            experiments = list(EXPERIMENTS)
        jobs = _jobs(_known("experiment", experiments, EXPERIMENTS), names, quick)
        asked = {name: questions_of(name, questions or size.questions, data) for _, name in jobs}

        model = model or base.model
        lab = Lab(*load(model, dtype=dtype), judge or size.judge, bertscore_model)
        if base.architecture and not lab.model.config.model_type.startswith(base.architecture):
            raise SettingsError(f"{model} is no {preset}. Leave out --preset.")
        run = Setup(
            model=model,
            fingerprint=lab.engine.weights().fingerprint,
            dtype=str(lab.model.dtype).removeprefix("torch."),
            device=lab.engine.device.type,
            judge=lab.judge_name,
            bertscore_model=bertscore_model,
            preset=preset,
            source="local files" if data else "the Hugging Face hub",
        )
        store = runs / "reproduce" / f"{Path(model).name}-{run.fingerprint}-{run.dtype}"
        results = Results.of(run, output or store / f"results-{digest([run, quick])[:6]}")
        typer.echo(f"{model} in {run.dtype}, {questions or size.questions} questions", err=True)
        run_experiments(lab, jobs, asked, store, results)
        _draw(results, results.folder)


def _known(what: str, given: Sequence[str], known: Collection[str]) -> list[str]:
    names = list(dict.fromkeys(name.strip() for name in given))
    for name in names:
        if name not in known:
            raise unknown_name(what, name, list(known))
    return names


def _jobs(experiments: Sequence[str], sets: Sequence[str], quick: bool) -> list[tuple[str, str]]:
    """Each experiment runs on those of the sets that the paper runs it on, or else on the first."""
    jobs = []
    for experiment in experiments:
        own = [name for name in sets if name in EXPERIMENTS[experiment].sets] or sets[:1]
        is_side = quick and experiment not in list(EXPERIMENTS)[:2]
        jobs += [(experiment, name) for name in (own[:1] if is_side else own)]
    return jobs


def _draw(results: Results, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    tables = Tables(results)
    drawn = [tables.preface(), *tables.all()]
    (folder / "tables.md").write_text("\n".join(drawn), encoding="utf-8")
    draw_plots(results, folder)
    typer.echo("\n".join([*drawn[:2], f"All tables and plots are in {folder}"]))


if __name__ == "__main__":
    app()
