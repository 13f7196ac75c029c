"""The arguments of Hugging Face's `generate`, and the few things that we must know of them."""

import copy
from dataclasses import dataclass, replace
from typing import Any

from epgs_guard.errors import SettingsError

_OURS_TO_SET = ("inputs", "input_ids", "inputs_embeds", "attention_mask", "position_ids")

# With any of these, the model's cache is not simply the generated tokens in order.
_BREAK_THE_TRANSCRIPT = (
    "assistant_early_exit",
    "assistant_model",
    "cache_implementation",
    "custom_generate",
    "guidance_scale",
    "past_key_values",
    "prompt_lookup_num_tokens",
)

# For each: the highest value that leaves no choice, and the one that transformers takes by default.
_SAMPLING = {"temperature": (1e-4, 1.0), "top_p": (0, 1.0), "top_k": (1, 50)}


@dataclass(frozen=True)
class Arguments:
    given: dict[str, Any]
    model_defaults: Any

    def __post_init__(self) -> None:
        for name in _OURS_TO_SET:
            if name in self.given:
                raise SettingsError(f"Leave out {name}=, and pass the prompt as text or messages.")
        if self.effective("token_healing"):
            raise SettingsError("token_healing rewrites the prompt, so it cannot be used here.")

    def effective(self, name: str) -> Any:
        """The value that `generate` will use, or None for its built-in default."""
        if name in self.given:
            return self.given[name]
        value = getattr(self.given.get("generation_config"), name, None)
        return getattr(self.model_defaults, name, None) if value is None else value

    @property
    def end_ids(self) -> list[int]:
        ids = self.effective("eos_token_id")
        ids = ids.tolist() if hasattr(ids, "tolist") else ids
        return [] if ids is None else [ids] if isinstance(ids, int) else list(ids)

    @property
    def beams(self) -> int:
        return int(self.effective("num_beams") or 1)

    @property
    def sequences(self) -> int:
        return int(self.effective("num_return_sequences") or 1)

    @property
    def can_be_transcribed(self) -> bool:
        return self.beams == 1 and all(self.effective(n) is None for n in _BREAK_THE_TRANSCRIPT)

    def for_another_attempt(self) -> "Arguments":
        """One sampled answer, since a greedy one would only repeat itself."""
        changes: dict[str, Any] = {"do_sample": True, "num_return_sequences": 1}
        # Greedy decoding ignores these, so people set them to values that sampling refuses.
        for name, (greedy, usual) in _SAMPLING.items():
            if (value := self.effective(name)) is not None and not self.effective("do_sample"):
                changes[name] = type(usual)(value) if value > greedy else usual
        if (config := self.given.get("generation_config")) is None:
            return replace(self, given=self.given | changes)
        config = copy.deepcopy(config)
        config.update(**changes)
        kept = {name: value for name, value in self.given.items() if name not in changes}
        return replace(self, given=kept | {"generation_config": config})
