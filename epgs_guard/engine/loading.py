"""Loading a model and its tokenizer by name, on the best device and in its fastest dtype."""

import gc
import os
from collections.abc import Mapping
from contextlib import ExitStack
from itertools import chain
from typing import Any

import torch
from accelerate.utils import is_mps_available
from transformers import AutoModelForCausalLM, AutoTokenizer

from epgs_guard.engine.anatomy import Anatomy, unwrap
from epgs_guard.engine.hooks import inputs_of
from epgs_guard.engine.private_copy import private_copy
from epgs_guard.errors import ModelError, SettingsError
from epgs_guard.validation import unknown_name

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
# An eighth of its range, since other texts give larger values.
SAFE_IN_FLOAT16 = 8192

# Arguments that say where a checkpoint is, and so apply to the tokenizer too.
_SOURCE_ARGUMENTS = ("cache_dir", "local_files_only", "revision", "subfolder", "token")


def best_device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda")
    return torch.device("mps" if is_mps_available() else "cpu")


def fastest_dtype(device: torch.device) -> torch.dtype:
    """Half precision only where the hardware has it: emulated, it is several times slower."""
    if device.type == "cpu":
        features = torch.cpu.get_capabilities()
        is_native = features.get("avx512_bf16") or features.get("amx_bf16")
        return torch.bfloat16 if is_native else torch.float32
    if device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False):
        return torch.bfloat16
    return torch.float16


def load(
    name: str | os.PathLike[str],
    device: str | torch.device | None = None,
    dtype: str | torch.dtype | None = None,
    trust_remote_code: bool = False,
    model_kwargs: Mapping[str, Any] | None = None,
) -> tuple[Any, Any]:
    if not isinstance(name, str | os.PathLike):
        raise SettingsError(
            f"from_pretrained takes a model's name or folder, not {type(name).__name__}. "
            "To wrap a loaded model, use EPGSDetector(model, tokenizer)."
        )
    target = best_device() if device is None else _usable_device(device)
    if isinstance(dtype, str) and dtype not in DTYPES:
        raise unknown_name("dtype", dtype, list(DTYPES))
    arguments = {
        # "auto" spreads a large model over all GPUs. On a CPU it could offload to disk.
        "device_map": "auto" if device is None and target.type == "cuda" else target,
        "dtype": DTYPES[dtype] if isinstance(dtype, str) else dtype or fastest_dtype(target),
        "trust_remote_code": trust_remote_code,
        **(model_kwargs or {}),
    }
    source = {key: arguments[key] for key in _SOURCE_ARGUMENTS if key in arguments}
    is_our_choice = dtype is None and not {"dtype", "torch_dtype"} & set(model_kwargs or {})
    try:
        with torch.inference_mode(False):
            model = AutoModelForCausalLM.from_pretrained(name, **arguments)
            tokenizer = AutoTokenizer.from_pretrained(
                name, trust_remote_code=trust_remote_code, **source
            )
            if is_our_choice and model.dtype == torch.float16 and _nears_overflow(model, tokenizer):
                del model  # bfloat16 is slower here, but takes no more memory.
                gc.collect()
                arguments["dtype"] = torch.bfloat16
                model = AutoModelForCausalLM.from_pretrained(name, **arguments)
    except (OSError, ValueError) as error:
        raise ModelError(
            f"Could not load {os.fspath(name)!r}. Give the hub name or the folder of a "
            f"decoder-only language model. The cause: {error}"
        ) from error
    return model, tokenizer


@torch.no_grad()
def _nears_overflow(model: Any, tokenizer: Any) -> bool:
    """Models trained in bfloat16, such as Gemma 3, may have states beyond float16's range."""
    anatomy = Anatomy(private_copy(unwrap(model)))
    ids = tokenizer("In 1969, two people walked on the Moon.\n", return_tensors="pt").input_ids
    with ExitStack() as stack:
        states = [stack.enter_context(inputs_of(block)) for block in anatomy.blocks]
        logits = anatomy.model(ids.to(anatomy.device), use_cache=False).logits
    return not all(tensor.abs().max() < SAFE_IN_FLOAT16 for tensor in chain(*states, [logits]))


def _usable_device(device: str | torch.device) -> torch.device:
    try:
        return torch.empty(0, device=device).device
    # A build of torch without CUDA fails with an assertion.
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        raise SettingsError(
            f"The device {device!r} cannot be used here. Leave it out to have one picked."
        ) from error
