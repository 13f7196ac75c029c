"""`python -m benchmarks.grounded`"""

from pathlib import Path
from typing import Annotated

import typer

from benchmarks.data import DATA, RUNS
from benchmarks.grounded import prompts, report
from benchmarks.grounded.cases import cases_of
from benchmarks.grounded.fit import fit_all
from benchmarks.grounded.fit_acts import fit_acts
from benchmarks.grounded.judging import DEFAULTS, LESSER, judged
from benchmarks.grounded.sets import RAGTRUTH, fitting_sets, testing_sets
from benchmarks.grounded.store import Store

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
Sources = Annotated[int | None, typer.Option(min=1, help="Take only this many of each set.")]

app = typer.Typer(add_completion=False)


@app.command()
def figures(
    sets: Annotated[list[str] | None, typer.Argument()] = None,
    model: str = MODEL,
    sources: Sources = None,
    data: Path = DATA,
    runs: Path = RUNS,
) -> None:
    """The figures with `sources=`, on qa, summary, data2text, summedits and traffic."""
    store, setups, rows = Store(runs, model), (DEFAULTS, *LESSER), {}
    known = testing_sets(data)
    if unknown := set(sets or ()) - set(known):
        raise typer.BadParameter(f"There is no set {min(unknown)!r}.")
    for name in sets or known:
        store.fill(groups := known[name][:sources])
        rows[name] = judged(store, groups, setups)
        report.print_set(name, rows[name], setups)
        if name == "traffic":
            report.print_errors(rows[name])
    if rows.keys() >= set(RAGTRUTH):
        report.print_f1([row for name in RAGTRUTH for row in rows[name]])


@app.command()
def unaided(
    model: str = MODEL, sources: Sources = 40, data: Path = DATA, runs: Path = RUNS
) -> None:
    """The figures without `sources=`. After a refit, delete `runs/*/own_prompts.jsonl`."""
    prompts.print_found(data)
    store, groups = Store(runs, model), testing_sets(data)["qa"][:sources]
    store.fill(groups)
    report.print_verdicts(DEFAULTS.name, judged(store, groups, [DEFAULTS]))
    rows = [row for group in groups for row in group]
    prompts.print_own_prompts(model, rows, runs / Path(model).name / "own_prompts.jsonl")


@app.command()
def fit(data: Path = DATA, runs: Path = RUNS) -> None:
    """Rebuild all that is shipped for answers with sources."""
    fit_acts(data)
    store, sets = Store(runs, MODEL), fitting_sets(data)
    for groups in sets.values():
        store.fill([group for group in groups if group])
    fit_all(cases_of(store, sets), MODEL, store.engine.weights().fingerprint_in_bfloat16)


if __name__ == "__main__":
    app()
