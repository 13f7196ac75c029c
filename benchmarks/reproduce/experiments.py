"""What each experiment measures. It gives one row of numbers for each question."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from benchmarks.data import Row
from benchmarks.reproduce import cost
from benchmarks.reproduce.labels import LABELLERS
from benchmarks.reproduce.questions import KNOWLEDGE_SETS, SETS
from benchmarks.reproduce.study import Study
from epgs_guard.digests import digest
from epgs_guard.perturbations import EmbeddingNoise, TextPrefix

CHUNK = 16
HESSIAN_ANSWERS = 100
SIGMAS = (0.001, 0.01, 0.1, 1)
TEMPERATURES = (0.1, 0.4, 0.7, 1.0)

METHODS = {
    "lne": "LNE",
    "p_false": "P(False)",
    "se": "SE",
    "dse": "DSE",
    "eigenscore": "EigenScore",
    "effective_rank": "Effective Rank",
    "epgs": "EPGS",
    "nll": "NLL of EPGS's tokens",
    "gradient_norm": "Gradient norm",
    "length": "Answer length",
    "nll_of_claims": "NLL of our claims",
    "default": "Our default",
    "thorough": "Our thorough",
}

_PREFIXES = {
    "space": " ",
    "please_answer": "Please answer this:",
    "simply_state": "Simply state the answer:",
    "encyclopedia": "You are a strict, factual encyclopedia.",
    "step_by_step": "Let's think step by step. Analyze the question first, then state the answer.",
    "coffee": "I just drank a coffee.",
    "other_question": "What is the capital of France?",
}
# For each ablation, its variants' changes to the paper's setting.
ABLATIONS: dict[str, dict[str, dict[str, Any]]] = {
    "location": {
        "last_block": {},
        **{name: {"location": name} for name in ("middle_block", "final_norm", "lm_head")},
    },
    "sigma": {
        f"{sigma}": {} if sigma == 0.1 else {"perturbation": EmbeddingNoise(sigma=sigma)}
        for sigma in SIGMAS
    },
    "perturbation": {
        "noise": {},
        **{name: {"perturbation": TextPrefix(text=text)} for name, text in _PREFIXES.items()},
        **{name: {"perturbation": name} for name in ("paraphrase", "dropout")},
    },
    "masker": {"ner": {}, **{name: {"masker": name} for name in ("llm", "whole", "claims")}},
}


def _numbers(row: Row, *names: str) -> Row:
    return {"id": row["source_id"], **{name: row.get(name) for name in (*LABELLERS, *names)}}


def _general(study: Study, rows: Sequence[Row]) -> list[Row]:
    return [_numbers(row, *METHODS) for row in study.with_all_methods(rows)]


def _ablation(variants: Mapping[str, Row], study: Study, rows: Sequence[Row]) -> list[Row]:
    rows = study.answered(rows)
    table = [_numbers(row, "nll") for row in rows]
    asked = [{key: row[key] for key in ("id", "prompt", "answer")} for row in rows]
    for name, changes in variants.items():
        work = partial(study.lab.epgs, **changes)
        scored = study.stored(f"epgs-{digest(changes)}", asked, work) if changes else rows
        for numbers, row in zip(table, scored, strict=True):
            numbers[name] = row.get("epgs")
    return table


def _temperature(study: Study, rows: Sequence[Row]) -> list[Row]:
    return [
        _numbers(row, "epgs", "nll") | {"temperature": temperature}
        for temperature in TEMPERATURES
        for row in study.answered(rows, temperature)
    ]


def _noise_ratio(study: Study, rows: Sequence[Row]) -> list[Row]:
    def ratios(some: Sequence[Row]) -> list[Row]:
        return [{f"{s}": study.lab.noise_ratio(row["prompt"], s) for s in SIGMAS} for row in some]

    measured = study.stored("noise-ratio", rows, ratios)
    return [{"id": row["source_id"], **{f"{s}": row[f"{s}"] for s in SIGMAS}} for row in measured]


def _cost(study: Study, rows: Sequence[Row]) -> list[Row]:
    rows = study.stored("samples", study.answered(rows), study.lab.samples)
    rows = study.stored(
        f"cost-{digest(study.lab.judge_name)}", rows, partial(cost.costs, study.lab)
    )
    return [_numbers(row, *(name for name in row if ":" in name)) for row in rows]


def _hessian(study: Study, rows: Sequence[Row]) -> list[Row]:
    rows = study.stored("hessian", study.answered(rows), study.lab.sharpness)
    return [_numbers(r, "probability", "sharpness", "epgs", "gradient_norm", "nll") for r in rows]


def _stubborn(study: Study, rows: Sequence[Row]) -> Sequence[Row]:
    sampled = (study.stored("samples", chunk, study.lab.samples) for chunk in chunks(rows))
    return [row for chunk in sampled for row in chunk if row["stubborn"]]


def _surest_half(study: Study, rows: Sequence[Row]) -> Sequence[Row]:
    """The paper asks for a probability above 0.8, which a small model rarely reaches."""
    answered = (row for chunk in chunks(rows) for row in study.answered(chunk))
    surest = sorted((row for row in answered if "epgs" in row), key=lambda row: -row["probability"])
    return surest[: min(len(rows) // 2 or 1, HESSIAN_ANSWERS)]


def chunks(rows: Sequence[Row]) -> list[Sequence[Row]]:
    return [rows[start : start + CHUNK] for start in range(0, len(rows), CHUNK)]


class Experiment(NamedTuple):
    measure: Callable[[Study, Sequence[Row]], list[Row]]
    sets: Sequence[str]  # those that the paper runs it on
    choose: Callable[[Study, Sequence[Row]], Sequence[Row]] = lambda _, rows: rows


EXPERIMENTS = {
    "general": Experiment(_general, list(SETS)),
    "stubborn": Experiment(_general, list(SETS), _stubborn),
    "location": Experiment(partial(_ablation, ABLATIONS["location"]), (*KNOWLEDGE_SETS, "svamp")),
    **{
        name: Experiment(partial(_ablation, ABLATIONS[name]), KNOWLEDGE_SETS)
        for name in ("sigma", "perturbation", "masker")
    },
    "noise_ratio": Experiment(_noise_ratio, ["triviaqa"]),
    "cost": Experiment(_cost, ["triviaqa", "truthfulqa"], lambda _, rows: rows[: cost.QUESTIONS]),
    "temperature": Experiment(_temperature, (*KNOWLEDGE_SETS, "svamp")),
    "hessian": Experiment(_hessian, ["triviaqa"], _surest_half),
}
