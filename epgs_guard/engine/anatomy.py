"""Where the parts of a causal language model are."""

from functools import cached_property
from typing import Any

import torch
from torch import nn

from epgs_guard.errors import ModelError


def unwrap(model: Any) -> Any:
    """The causal language model itself, without `torch.compile` or PEFT around it."""
    from transformers import PreTrainedModel

    model = getattr(model, "_orig_mod", model)
    if hasattr(model, "get_base_model"):
        if model.active_peft_config.is_prompt_learning:
            raise ModelError("Prompt-learning adapters cannot be scored. LoRA adapters can.")
        model = model.get_base_model()
    if not isinstance(model, PreTrainedModel):
        raise ModelError(
            f"The model must be a loaded Hugging Face model, not {type(model).__name__}. "
            "To load one by name, use EPGSDetector.from_pretrained(name)."
        )
    if model.config.is_encoder_decoder or not model.can_generate():
        raise ModelError(
            f"{type(model).__name__} is not a decoder-only language model. "
            "Use one that AutoModelForCausalLM loads."
        )
    return model


class Anatomy:
    def __init__(self, model: Any) -> None:
        self.model = model
        self.config = model.config.get_text_config()
        self.embedding: nn.Module = model.get_input_embeddings()
        self.head: nn.Module = model.get_output_embeddings()

    @property
    def device(self) -> torch.device:
        """Where inputs go. For offloaded weights, accelerate moves them on from the CPU."""
        device = next(self.embedding.parameters()).device
        return torch.device("cpu") if device.type == "meta" else device

    @cached_property
    def blocks(self) -> nn.ModuleList:
        lists = [
            module
            for module in self.model.get_decoder().modules()
            if isinstance(module, nn.ModuleList)
        ]
        if not lists:
            raise self._missing("list of blocks")
        return max(lists, key=lambda blocks: sum(p.numel() for p in blocks.parameters()))

    @property
    def state_block(self) -> int:
        """The block whose input tells most about an answer's truth: two thirds of the way up."""
        return 2 * len(self.blocks) // 3

    @cached_property
    def final_norm(self) -> nn.Module:
        norms: list[nn.Module] = [
            module
            for name, module in self.model.get_decoder().named_children()
            if "norm" in type(module).__name__.lower() and "emb" not in name
        ]
        if not norms:
            raise self._missing("final norm")
        return norms[-1]

    def _missing(self, part: str) -> ModelError:
        return ModelError(
            f"No {part} was found in {type(self.model).__name__}. "
            "Pass location= with a name from model.named_modules()."
        )
