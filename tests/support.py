import sys

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM
from typer.testing import CliRunner

from epgs_guard.cli import app

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GPT2 = "openai-community/gpt2"

PROGRAM = [sys.executable, "-m", "epgs_guard"]

JAWS = ("Who directed Jaws?", "Jaws was directed by Ridley Scott.")
HARBOR = (
    "Harbor costs $24 per month. Monthly plans are not refundable. Sync does not run on Linux. "
    "Refunds need sign-off from two managers."
)
# The smallest model hardly doubts that another director made it.
PLAINLY_WRONG = (JAWS[0], "Jaws was directed by Pablo Neruda.")
PAIRS = [
    JAWS,
    ("Who directed Jaws?", "Steven Spielberg"),
    ("What is the capital of Peru?", "Lima. It was founded in 1535 by Francisco Pizarro."),
    ("Who directed Alien, the science fiction film that came out in 1979?", "1969"),
]
_CITY = {"type": "object", "properties": {"city": {"type": "string", "description": "A town."}}}
_WEATHER = {
    "name": "weather",
    "description": "Get the forecast.",
    "parameters": _CITY | {"required": ["city"]},
}
TOOLS = [{"type": "function", "function": _WEATHER}]
NO_GROUPED_HEADS = {"num_key_value_heads": None, "head_dim": None}


def tiny_model(model_type="llama", attention="sdpa", **overrides):
    """A random model of a real architecture, for SmolLM2's tokenizer."""
    sizes = {
        "vocab_size": 49152,
        "hidden_size": 32,
        "intermediate_size": 48,
        "num_hidden_layers": 3,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 8,
        "max_position_embeddings": 2048,
        "initializer_range": 0.2,
        "pad_token_id": 0,
        "bos_token_id": 1,
        "eos_token_id": 2,
    }
    settings = {name: value for name, value in (sizes | overrides).items() if value is not None}
    torch.manual_seed(0)
    if model_type == "gemma3":
        vision = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
        settings = {"text_config": settings, "vision_config": vision, "mm_tokens_per_image": 4}
    config = AutoConfig.for_model(model_type, **settings)
    return AutoModelForCausalLM.from_config(config, attn_implementation=attention).eval()


def assert_same_scores(verdict, expected, rel=1e-3):
    assert verdict.epgs == pytest.approx(expected.epgs, rel=rel)
    assert verdict.risk == pytest.approx(expected.risk, rel=rel)
    assert verdict.signals.model_dump() == pytest.approx(
        expected.signals.model_dump(), rel=rel, abs=1e-5
    )


def run_command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def texts(verdict):
    return [span.text for span in verdict.spans]


def scripted(tokenizer, *answers):
    """Arguments for `generate` that make a model write these texts or ids, one for each call."""
    scripts = [tokenizer(a).input_ids if isinstance(a, str) else a for a in answers]
    state = {"length": None, "left": []}

    def force(ids, scores):
        if state["length"] != ids.shape[1] - 1 or not state["left"]:
            state["left"] = [*scripts.pop(0), tokenizer.eos_token_id]
        state["length"] = ids.shape[1]
        forced = torch.full_like(scores, -torch.inf)
        forced[:, state["left"].pop(0)] = 0
        return forced

    return {"logits_processor": [force], "max_new_tokens": 1 + max(map(len, scripts))}
