"""Prompt and answer → token ids, with each answer token's place in the answer."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from jinja2 import TemplateError
from tokenizers import Tokenizer

from epgs_guard.errors import EmptyAnswerError, InputError, InputTooLongError, ModelError
from epgs_guard.inputs.prompts import Prompt, read_prompt
from epgs_guard.inputs.spans import Bounds, overlapping

# Text is refused before it is tokenised when it has more characters than this for each token
# of the window. Prose has about 4.
MAX_CHARACTERS_PER_TOKEN = 32


class Rendered(NamedTuple):
    """Text for the model. Special tokens count as such only where `markup` has them too."""

    text: str
    markup: str


class Generated(NamedTuple):
    """The tokens that an answer was generated as, and their characters in it."""

    ids: list[int]
    offsets: list[Bounds]


@dataclass(frozen=True)
class Encoding:
    ids: tuple[int, ...]
    answer_start: int
    first_visible: int  # later than that, if white space at the answer's start is a token
    # For each token from `answer_start` on, its characters in the answer.
    offsets: list[Bounds]

    def positions(self, spans: Iterable[Bounds]) -> tuple[int, ...]:
        """The positions of all tokens that overlap any of the spans, in order."""
        found = {index for span in spans for index in overlapping(self.offsets, span)}
        return tuple(self.answer_start + index for index in sorted(found))


class Encoder:
    def __init__(self, tokenizer: Any, window: int) -> None:
        if not isinstance(getattr(tokenizer, "backend_tokenizer", None), Tokenizer):
            raise ModelError(
                f"{type(tokenizer).__name__} is not a tokenizer that reports offsets. "
                "Pass the one that AutoTokenizer.from_pretrained(name) gives."
            )
        self.tokenizer = tokenizer
        self.window = window
        self.backend = self._copy_backend()
        self.specials = {
            token_id: token.content
            for token_id, token in self.backend.get_added_tokens_decoder().items()
            if token.special and token.content not in ("<think>", "</think>")
        }
        by_length = sorted(self.specials.values(), key=len, reverse=True)
        self.special_tokens = re.compile("|".join(map(re.escape, by_length)) or "(?!)")
        sample = self.backend.encode("a")
        self._opening = sample.ids[: sample.special_tokens_mask.index(0)]
        self._has_chat_template = bool(tokenizer.chat_template)
        self._uses_think_tags = "</think>" in str(tokenizer.chat_template)

    def read(self, prompt: object, chat: bool) -> Prompt:
        """A string is a user's turn only if there is a chat template to put it in."""
        return read_prompt(prompt, string_is_user_turn=chat and self._has_chat_template)

    def render(self, prompt: Prompt) -> Rendered:
        if isinstance(prompt.content, str):
            self.refuse_oversized(prompt.content)
            return Rendered(prompt.content, prompt.content)
        if not self._has_chat_template:
            raise InputError("This tokenizer has no chat template. Pass the prompt as a string.")
        self.refuse_oversized(*(message["content"] for message in prompt.content))
        text = self._apply_template(prompt.content)
        blanked = self._blank_specials(prompt.content)
        markup = text if blanked == prompt.content else self._apply_template(blanked)
        if len(markup) != len(text):
            raise InputError("A message holds a special token that this chat template acts on.")
        return Rendered(text, markup)

    def encode(
        self, prompt: Rendered, answer: str, bridge: str = "", generated: Generated | None = None
    ) -> Encoding:
        """Tokenise prompt, bridge and answer as one text, as the model would have seen it.

        With `generated`, those very tokens stand for bridge and answer.
        """
        lead = prompt.text + bridge
        if generated:
            ids, offsets = self._tokenise(prompt)
            ids += generated.ids
            offsets += [token.shifted(len(prompt.text)) for token in generated.offsets]
        else:
            markup = prompt.markup + self._blank_specials(bridge + answer)
            ids, offsets = self._tokenise(Rendered(lead + answer, markup))
        opening = self._opening_for(prompt)

        def token_at(character: int) -> int:
            """A token that straddles the join belongs to the answer."""
            return bisect_right(offsets, character, key=lambda token: token[1])

        start = token_at(len(lead))
        if len(opening) + start == 0:
            raise InputError("The prompt merges into the answer's first token. Add a space.")
        if (length := len(opening) + len(ids)) > self.window:
            raise self._too_long(f"Prompt and answer have {length:,} tokens")
        return Encoding(
            ids=(*opening, *ids),
            answer_start=len(opening) + start,
            first_visible=len(opening) + token_at(len(lead) + len(answer) - len(answer.lstrip())),
            offsets=[Bounds(max(a - len(lead), 0), b - len(lead)) for a, b in offsets[start:]],
        )

    def split_reasoning(self, prompt: Rendered, answer: str) -> tuple[str, str]:
        """A thinking model's reasoning, up to its final answer, and that answer."""
        if not self._uses_think_tags:
            return "", answer
        if reasoning := re.match(r".*?</think>\s*", answer, re.DOTALL):
            return reasoning[0], answer[reasoning.end() :]
        if answer.lstrip().startswith("<think>") or prompt.text.rstrip().endswith("<think>"):
            raise EmptyAnswerError(
                "The answer stops inside its <think> block. Let the model generate more tokens."
            )
        return "", answer

    def prompt_ids(self, prompt: Rendered) -> list[int]:
        """The ids to generate from."""
        ids = self._opening_for(prompt) + self._tokenise(prompt)[0]
        if len(ids) >= self.window:
            raise self._too_long(f"The prompt has {len(ids):,} tokens")
        return ids

    def literal(self, text: str) -> Rendered:
        """Raw text in which nothing counts as a special token."""
        return Rendered(text, self._blank_specials(text))

    def decode(self, ids: list[int]) -> str:
        return str(self.backend.decode(ids))

    @cached_property
    def line_end_ids(self) -> list[int]:
        pieces = self.backend.decode_batch([[i] for i in range(self.backend.get_vocab_size())])
        return [*self.specials, *(i for i, piece in enumerate(pieces) if "\n" in piece)]

    def without_end_tokens(self, answer: str) -> str:
        """The answer without the white space and special tokens at its end."""
        end = len(answer)
        for special in reversed(list(self.special_tokens.finditer(answer))):
            if answer[special.end() : end].strip():
                break
            end = special.start()
        return answer[:end].rstrip()

    def refuse_oversized(self, *texts: str) -> None:
        if (size := sum(map(len, texts))) > self.window * MAX_CHARACTERS_PER_TOKEN:
            raise self._too_long(f"The text has {size:,} characters")

    def _opening_for(self, prompt: Rendered) -> list[int]:
        """The tokenizer's BOS, unless the text brings its own opening, as a rendered chat does."""
        return [] if self.special_tokens.match(prompt.markup) else self._opening

    def _too_long(self, size: str) -> InputTooLongError:
        return InputTooLongError(
            f"{size}, but the model's window is {self.window:,} tokens. Nothing was cut: "
            "shorten the prompt, check the answer in parts, or use a model with a longer window."
        )

    def _tokenise(self, rendered: Rendered) -> tuple[list[int], list[tuple[int, int]]]:
        try:
            rendered.text.encode()
        except UnicodeEncodeError:
            raise InputError("The text holds a lone surrogate. Decode it as UTF-8.") from None
        tokens = self.backend.encode(rendered.text, add_special_tokens=False)
        ids, offsets = [], []
        for token, (start, end) in zip(tokens.ids, tokens.offsets, strict=True):
            piece = rendered.text[start:end]
            if token in self.specials and piece != rendered.markup[start:end]:
                literal = self._literal_backend.encode(piece, add_special_tokens=False)
                ids += literal.ids
                offsets += [(start + a, start + b) for a, b in literal.offsets]
            else:
                ids.append(token)
                offsets.append((start, end))
        return ids, offsets

    def _blank_specials(self, value: Any) -> Any:
        """Overwrite the special tokens in any strings, keeping every offset."""
        if isinstance(value, str):
            return self.special_tokens.sub(lambda found: "_" * len(found[0]), value)
        if isinstance(value, Mapping):
            return {key: self._blank_specials(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._blank_specials(item) for item in value]
        return value

    def _apply_template(self, messages: Any) -> str:
        try:
            return str(
                self.tokenizer.apply_chat_template(
                    messages, tokenize=False, add_generation_prompt=True
                )
            )
        except TemplateError as error:
            raise InputError(f"The chat template refuses these messages: {error}") from error

    @cached_property
    def _literal_backend(self) -> Any:
        backend = self._copy_backend()
        backend.encode_special_tokens = True
        return backend

    def _copy_backend(self) -> Any:
        # The caller's backend keeps padding and truncation from its last call, in any thread.
        backend = Tokenizer.from_str(self.tokenizer.backend_tokenizer.to_str())
        backend.no_padding()
        backend.no_truncation()
        return backend
