"""Where a reply's reasoning ends, and how a template leads from its prompt to the answer."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from epgs_guard.errors import EmptyAnswerError
from epgs_guard.inputs.spans import Bounds


class Style(NamedTuple):
    opener: str
    closer: str  # empty for a header that leads straight to the answer


THINK = Style("<think>", "</think>")
MISTRAL = Style("[THINK]", "[/THINK]")
_ANALYSIS, _FINAL = "<|channel|>analysis<|message|>", "<|channel|>final<|message|>"
_ASSISTANT = "<|start|>assistant"
HARMONY_END = "<|return|>"
# The answer may come from another model than the checker, whose own style is read off its template.
KNOWN_STYLES = (
    THINK,
    MISTRAL,
    *(Style(start + _ANALYSIS, f"<|end|>{_ASSISTANT}{_FINAL}") for start in ("", _ASSISTANT)),
    *(Style(start + _FINAL, "") for start in ("", _ASSISTANT)),
    Style("analysis", "assistantfinal"),  # gpt-oss, decoded without its special tokens
)

_SPACE = re.compile(r"\s*")


class Block(NamedTuple):
    style: Style
    body: Bounds
    end: int  # where the final answer begins


def find_block(text: str, styles: Iterable[Style]) -> Block | None:
    """Reasoning that opens the text and is closed. A tag anywhere else is only text."""
    first = _after_space(text, 0)
    for style in styles:
        start = first + len(style.opener)
        if text.startswith(style.opener, first) and (end := text.find(style.closer, start)) >= 0:
            return Block(style, Bounds(start, end), _after_space(text, end + len(style.closer)))
    return None


class Frame(NamedTuple):
    """What the model writes between one prompt and its final answer."""

    direct: str  # if there is no reasoning
    before: str  # its reasoning; empty if the prompt has opened it
    after: str
    is_own: bool  # whether the model is known to reason in this style
    may_lack_opener: bool

    @property
    def style(self) -> Style:
        return Style(self.before.strip(), self.after.strip())

    def find_reasoning(self, text: str, is_as_written: bool) -> Block | None:
        """`is_as_written` says that nobody can have taken the reasoning out of the text."""
        opener, closer = self.style
        own = [Style(opener, closer)] if opener else []
        header = [Style(self.direct.strip(), "")] if self.direct.strip() else []
        if block := find_block(text, [*own, *KNOWN_STYLES, *header]):
            return block
        openers = [opener] if opener else [s.opener for s in KNOWN_STYLES if s.closer == closer]
        is_within = is_as_written and not opener
        block = find_block(text, [Style("", closer)]) if self.may_lack_opener else None
        # A pair of tags in the middle of a text closes nothing that came before it.
        if block and (is_within or not any(tag in block.body.of(text) for tag in openers)):
            return block
        is_open = is_within or text.lstrip().startswith(tuple(openers))
        if self.is_own and is_open:
            raise EmptyAnswerError(
                "The answer stops inside its reasoning. Let the model generate more tokens."
            )
        return None

    def shows(self, special_token: str) -> bool:
        """Whether a generated text must keep this token, to be read again."""
        return special_token in MISTRAL or special_token in self.direct + self.before + self.after


def _after_space(text: str, start: int) -> int:
    return space.end() if (space := _SPACE.match(text, start)) else start
