"""Each method's own time and memory, with nothing left over from another."""

from collections.abc import Callable, Sequence
from functools import partial

from benchmarks.data import Row
from benchmarks.reproduce.lab import Lab
from benchmarks.timing import peak_bytes, seconds

QUESTIONS = 8

# Methods that need samples pay for them.
STEPS_OF = {
    "writing the answer": ["answer"],
    "EPGS": ["epgs"],
    "Our default": ["default"],
    "Our thorough": ["thorough"],
    "LNE": ["samples"],
    "P(False)": ["samples", "review"],
    "SE, DSE": ["samples", "entailment"],
    "EigenScore, Effective Rank": ["states"],
}


def costs(lab: Lab, rows: Sequence[Row]) -> list[Row]:
    """Seconds for each question of one batch, and the peak for the first question alone."""
    steps: dict[str, Callable[[Sequence[Row]], object]] = {
        "answer": lab.answers,
        "epgs": lab.epgs,
        "default": partial(lab.evidence, options={}),
        "thorough": partial(lab.evidence, options={"thorough": True}),
        "samples": partial(lab.samples, with_states=False),
        "review": lab.p_false,
        "entailment": lab.semantic_entropies,
        "states": lab.states,
    }
    measured: Row = {}
    for name, step in steps.items():
        step(rows[:1])  # Loads any second model.
        lab.forget()
        measured[f"bytes:{name}"] = peak_bytes(partial(step, rows[:1]))
        lab.forget()
        measured[f"seconds:{name}"] = seconds(step, rows) / len(rows)
    return [measured] * len(rows)
