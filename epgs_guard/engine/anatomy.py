"""Where the parts of a causal language model are."""

from functools import cached_property
from typing import Any

import torch
from torch import nn
from transformers import PreTrainedModel
from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

from epgs_guard.errors import ModelError


def unwrap(model: Any) -> Any:
    """The causal language model itself, without `torch.compile` or PEFT around it."""
    model = getattr(model, "_orig_mod", model)
    if hasattr(model, "get_base_model"):
        if model.active_peft_config.is_prompt_learning:
            raise ModelError("Prompt-learning adapters cannot be scored. LoRA adapters can.")
        return unwrap(model.get_base_model())
    if not isinstance(model, PreTrainedModel):
        raise ModelError(
            f"The model must be a loaded Hugging Face model, not {type(model).__name__}. "
            "To load one by name, use EPGSDetector.from_pretrained(name)."
        )
    if not model.can_generate() or _needs_an_encoder(model) or _reads_both_ways(model.config):
        raise ModelError(
            f"{type(model).__name__} is not a decoder-only language model. Encoders such as BERT "
            "and encoder-decoders such as T5 or BART cannot be scored."
        )
    return model


def _needs_an_encoder(model: Any) -> bool:
    """From a BART checkpoint, AutoModelForCausalLM loads the decoder alone without complaint."""
    config, name = model.config, type(model).__name__
    is_half = type(config).is_encoder_decoder and name not in (config.architectures or [name])
    return bool(config.is_encoder_decoder or is_half)


def _reads_both_ways(config: Any) -> bool:
    is_causal = getattr(config, "is_decoder", False) or getattr(config, "causal", False)
    return config.model_type in MODEL_FOR_MASKED_LM_MAPPING_NAMES and not is_causal


class Anatomy:
    def __init__(self, model: Any) -> None:
        self.model = model
        self.config = model.config.get_text_config()
        self.embedding: nn.Module = model.get_input_embeddings()

    @property
    def head(self) -> nn.Module:
        head: nn.Module = self.model.get_output_embeddings()
        return head

    @property
    def device(self) -> torch.device:
        """Where inputs go. For offloaded weights, accelerate moves them on from the CPU."""
        device = next(self.embedding.parameters()).device
        return torch.device("cpu") if device.type == "meta" else device

    @cached_property
    def blocks(self) -> nn.ModuleList:
        for root in (self.model.get_decoder(), self.model):
            if lists := [module for module in root.modules() if isinstance(module, nn.ModuleList)]:
                return max(lists, key=lambda blocks: sum(p.numel() for p in blocks.parameters()))
        raise ModelError(f"{type(self.model).__name__} has no list of blocks to score with.")

    @property
    def state_block(self) -> int:
        """The block whose input tells most about an answer's truth: two thirds of the way up."""
        return 2 * len(self.blocks) // 3

    @property
    def final_norm(self) -> nn.Module:
        if not self._norms:
            raise ModelError(
                f"No final norm was found in {type(self.model).__name__}. "
                "Pass location= with a name from model.named_modules()."
            )
        return self._norms[-1]

    @property
    def _norms(self) -> list[nn.Module]:
        decoder = next(m for m in self.model.modules() if self.blocks in m._modules.values())
        return [
            module
            for name, module in decoder.named_children()
            if "norm" in type(module).__name__.lower() and "emb" not in name
        ]

    def block_of(self, location: nn.Module) -> int | None:
        """The block from which autograd must run for a gradient there."""
        for index, block in enumerate(self.blocks):
            if location in set(block.modules()):
                return index
        is_on_top = location is self.head or location in self._norms[-1:]
        return len(self.blocks) - 1 if is_on_top else None
