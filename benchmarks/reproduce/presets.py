"""The paper's six models with its figures, and what suits this machine otherwise."""

import os
from pathlib import Path
from typing import NamedTuple

import psutil
import torch

from benchmarks.reproduce.questions import KNOWLEDGE_SETS, SETS
from epgs_guard.engine.loading import best_device, fastest_dtype

FIGURES = Path(__file__).with_name("paper_figures.txt")
BERTSCORE_MODEL = "FacebookAI/roberta-large"
ORIGINAL_JUDGE = "microsoft/deberta-v2-xlarge-mnli"
# On a CPU a large judge would cost more than the model that it judges.
SMALL_JUDGE = "cross-encoder/nli-deberta-v3-xsmall"
PAPER_QUESTIONS = 400
GB = 10**9


class Preset(NamedTuple):
    model: str
    questions: int = PAPER_QUESTIONS
    judge: str = ORIGINAL_JUDGE
    sets: tuple[str, ...] = tuple(SETS)
    architecture: str | None = None


PRESETS = {
    "llama-2-7b": Preset("meta-llama/Llama-2-7b-hf", architecture="llama"),
    "llama-3-8b": Preset("meta-llama/Meta-Llama-3-8B", architecture="llama"),
    "mistral-7b": Preset("mistralai/Mistral-7B-v0.1", architecture="mistral"),
    "qwen-2.5-1.5b": Preset("Qwen/Qwen2.5-1.5B", sets=KNOWLEDGE_SETS, architecture="qwen2"),
    "qwen-2.5-14b": Preset("Qwen/Qwen2.5-14B", sets=KNOWLEDGE_SETS, architecture="qwen2"),
    "gemma-3-4b": Preset("google/gemma-3-4b-pt", sets=KNOWLEDGE_SETS, architecture="gemma3"),
}
QUICK = Preset("HuggingFaceTB/SmolLM2-135M-Instruct", questions=4, judge=SMALL_JUDGE)


def for_this_machine() -> Preset:
    larger, smaller = (f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("1.7B", "360M"))
    if (device := best_device()).type == "cuda":
        is_roomy = torch.cuda.mem_get_info()[0] > 14 * GB
        return Preset(larger) if is_roomy else Preset(smaller, judge=SMALL_JUDGE)
    is_fast = fastest_dtype(device) != torch.float32 or (os.cpu_count() or 1) >= 16
    is_roomy = psutil.virtual_memory().available > 14 * GB
    return Preset(larger if is_fast and is_roomy else smaller, questions=100, judge=SMALL_JUDGE)


def paper_figures(preset: str | None) -> dict[tuple[str, str, str], float]:
    """By table, question set and row."""
    return {
        (table, name, row): float(value)
        for model, table, name, *cells in map(str.split, FIGURES.read_text().splitlines())
        if model == preset
        for row, value in (cell.split("=") for cell in cells)
    }
