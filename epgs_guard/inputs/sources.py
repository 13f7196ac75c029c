"""The texts that an answer must agree with."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from epgs_guard.errors import InputError, InputTooLongError, InputTypeError
from epgs_guard.inputs.prompts import Prompt

SourcesLike = Sequence[str | Any] | None  # or documents that have `page_content`

# About half a million tokens.
MAX_CHARACTERS = 2_000_000
_TEXT_KEYS = ("page_content", "text", "content")


class Source(NamedTuple):
    """One of `sources=`, or material from the prompt."""

    text: str
    number: int | None = None  # in `sources=`
    message: int | None = None  # in the prompt
    offset: int = 0  # of `text` in that message


def read_sources(given: object) -> list[Source] | None:
    """Blank ones are left out, and the others keep their numbers."""
    if given is None:
        return None
    if not isinstance(given, list | tuple):
        raise InputTypeError(
            f"sources must be a list of texts, not {type(given).__name__}. For one, pass [text]."
        )
    texts = [_text(source, number) for number, source in enumerate(given)]
    if texts and not any(map(str.strip, texts)):
        raise InputError("Every source is blank. To check without sources, pass sources=[].")
    return [Source(text, number) for number, text in enumerate(texts) if text.strip()]


def refuse_unreadable(texts: Sequence[str]) -> None:
    if (size := sum(map(len, texts))) > MAX_CHARACTERS:
        raise InputTooLongError(
            f"The prompt or its sources have {size:,} characters, and the limit is "
            f"{MAX_CHARACTERS:,}. Nothing was cut: pass the passages that bear on the question."
        )
    for text in texts:
        refuse_surrogates(text)


def refuse_surrogates(text: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise InputError("The text holds a lone surrogate. Decode it as UTF-8.") from None


def showing(prompt: Prompt, sources: Sequence[Source]) -> Prompt:
    """The prompt with the sources that it lacks, before the question."""
    if not sources:
        return prompt
    content = prompt.content
    turns = [content] if isinstance(content, str) else [turn["content"] for turn in content]
    held = squeezed(" ".join(turns))
    lacking = [source.text.strip() for source in sources if squeezed(source.text) not in held]
    if not lacking:
        return prompt
    if isinstance(content, list) and all(turn["role"] != "user" for turn in content):
        shown = {"role": "user", "content": "\n\n".join(lacking)}
        return replace(prompt, content=[*content, shown])
    return prompt.with_text("\n\n".join([*lacking, prompt.text]))


def squeezed(text: str) -> str:
    return " ".join(text.split())


def document_text(document: object) -> str | None:
    """Of a text, or of a document as LangChain, vector stores and chat templates have it."""
    if isinstance(document, Mapping):
        document = next((document[key] for key in _TEXT_KEYS if key in document), None)
    text = getattr(document, "page_content", document)
    return text if isinstance(text, str) else None


def _text(source: object, number: int) -> str:
    if (text := document_text(source)) is None:
        raise InputTypeError(
            f"sources[{number}] must be a text, not {type(source).__name__}. "
            "Write a record out with json.dumps."
        )
    return text
