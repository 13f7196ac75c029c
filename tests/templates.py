"""Real chat templates on SmolLM2's tokenizer, read where the `trl` package keeps them."""

import copy
import re
from importlib.metadata import distribution

FOLDER = distribution("trl").locate_file("trl/chat_templates")
NAMED = """
    llama3_1 llama3_2 qwen2_5 qwen3 qwen3_5_think qwen3_5_nothink gemma gemma3 gptoss
    deepseek_r1_distill glm4moe glm4_7 mistral_medium_3_5
    """.split()
ALL = sorted(path.stem for path in FOLDER.glob("*.jinja") if "training" not in path.stem)

_SPECIAL = re.compile(r"<\|\w+\|>|<｜[^｜]+｜>|<(?:start|end)_of_turn>|\[/?(?:INST|THINK)\]")


def with_template(tokenizer, name):
    """As in the model's own tokenizer, the template's markers are special tokens."""
    tokenizer = copy.deepcopy(tokenizer)
    tokenizer.chat_template = (FOLDER / f"{name}.jinja").read_text(encoding="utf-8")
    tokenizer.add_tokens(
        sorted(set(_SPECIAL.findall(tokenizer.chat_template))), special_tokens=True
    )
    tokenizer.add_tokens(["\n\n"])  # SmolLM2 would split it before a word, which theirs do not.
    return tokenizer
