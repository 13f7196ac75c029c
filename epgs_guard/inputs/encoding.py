"""Prompt and answer → token ids, with each answer token's place in the answer."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from tokenizers import Tokenizer

from epgs_guard.digests import digest
from epgs_guard.errors import InputError, InputTooLongError, ModelError
from epgs_guard.inputs.prompts import Prompt, read_prompt
from epgs_guard.inputs.reasoning import THINK
from epgs_guard.inputs.sources import refuse_surrogates
from epgs_guard.inputs.spans import Bounds, overlapping
from epgs_guard.inputs.template import ChatTemplate

# Text is refused before it is tokenised when it has more characters than this for each token
# of the window. Prose has about 4.
MAX_CHARACTERS_PER_TOKEN = 32
# Calibrations know a tokenizer by this text's ids, so it must never change.
_SAMPLE_TEXT = "Zoë's 1,234.5 km\n\n  from Łódź to 東京 cost $67 (unbelievably)!"


class Rendered(NamedTuple):
    """Text for the model. Special tokens count as such only where `markup` has them too."""

    text: str
    markup: str

    @classmethod
    def trusted(cls, text: str) -> "Rendered":
        return cls(text, text)

    def then(self, more: "Rendered") -> "Rendered":
        return Rendered(self.text + more.text, self.markup + more.markup)

    def up_to(self, end: int) -> "Rendered":
        return Rendered(self.text[:end], self.markup[:end])


class Generated(NamedTuple):
    """The tokens that an answer was generated as, and their characters in it."""

    ids: list[int]
    offsets: list[Bounds]
    answer_start: int = 0  # the character at which the final answer begins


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
            if token.special and token.content not in THINK
        }
        by_length = sorted(self.specials.values(), key=len, reverse=True)
        self.special_tokens = re.compile("|".join(map(re.escape, by_length)) or "(?!)")
        sample = self.backend.encode("a")
        self._opening = sample.ids[: sample.special_tokens_mask.index(0)]
        self.fingerprint = digest(self.backend.encode(_SAMPLE_TEXT).ids)
        self.template = ChatTemplate(tokenizer)

    def read(
        self, prompt: object, chat: bool, tools: object = None, template_arguments: object = None
    ) -> Prompt:
        """A string is a user's turn only if there is a chat template to put it in."""
        return read_prompt(prompt, chat and bool(self.template.source), tools, template_arguments)

    def render(self, prompt: Prompt, is_today: bool = False) -> Rendered:
        """`is_today` is for generating, where a template's date must be the true one."""
        if isinstance(prompt.content, str):
            self.refuse_oversized(prompt.content)
            return Rendered.trusted(prompt.content)
        if not self.template.source:
            raise InputError("This tokenizer has no chat template. Pass the prompt as a string.")
        self.refuse_oversized(*(message["content"] for message in prompt.content))
        fitted = self.template.fitted(prompt, prompt.content)
        text = self.template.apply(fitted, is_today)
        self.refuse_oversized(text)
        blanked = Prompt(**self._blank_specials(vars(fitted)))
        markup = text if blanked == fitted else self.template.apply(blanked, is_today)
        if len(markup) != len(text):
            raise InputError("A message holds a special token that this chat template acts on.")
        return Rendered(text, markup)

    def encode(self, lead: Rendered, answer: str, generated: Generated | None = None) -> Encoding:
        """Tokenise the answer and what leads to it as one text, as the model would have seen it.

        With `generated`, those very tokens stand for the answer, and for any end of `lead` that
        was generated too.
        """
        join = len(lead.text)
        if generated:
            prompt = lead.up_to(join - generated.answer_start)
            ids, offsets = self._tokenise(prompt)
            ids += generated.ids
            offsets += [token.shifted(len(prompt.text)) for token in generated.offsets]
        else:
            ids, offsets = self._tokenise(lead.then(self.literal(answer)))
        opening = self._opening_for(lead)

        def token_at(character: int) -> int:
            """A token that straddles the join belongs to the answer."""
            return bisect_right(offsets, character, key=lambda token: token[1])

        start = token_at(join)
        if len(opening) + start == 0:
            raise InputError("The prompt merges into the answer's first token. Add a space.")
        if (length := len(opening) + len(ids)) > self.window:
            raise self._too_long(f"Prompt and answer have {length:,} tokens")
        return Encoding(
            ids=(*opening, *ids),
            answer_start=len(opening) + start,
            first_visible=len(opening) + token_at(join + len(answer) - len(answer.lstrip())),
            offsets=[Bounds(max(a - join, 0), b - join) for a, b in offsets[start:]],
        )

    def encode_lead(
        self, lead: Rendered, places: Iterable[int], following: int
    ) -> tuple[list[int], tuple[int, ...]]:
        """`tokens_at`, for a text that `following` more tokens will be added to."""
        opening, (ids, positions) = self._opening_for(lead), self.tokens_at(lead, places)
        if (length := len(opening) + len(ids) + following) > self.window:
            raise self._too_long(f"The answer and one part of its sources have {length:,} tokens")
        return opening + ids, tuple(len(opening) + position for position in positions)

    def tokens_at(self, text: Rendered, places: Iterable[int]) -> tuple[list[int], list[int]]:
        """The text's ids, and how many of them begin before each of these characters."""
        ids, offsets = self._tokenise(text)
        return ids, [bisect_left(offsets, place, key=lambda token: token[0]) for place in places]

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
        refuse_surrogates(rendered.text)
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
            return dict(map(self._blank_specials, value.items()))
        if isinstance(value, list | tuple):
            return [self._blank_specials(item) for item in value]
        return value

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
