"""What an answer rests on, and what it was asked: from `sources=`, or from the prompt itself."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from epgs_guard.grounding.terms import terms_of
from epgs_guard.grounding.turns import Turn, read_turn
from epgs_guard.grounding.units import size_of, units_of
from epgs_guard.inputs.prompts import Prompt
from epgs_guard.inputs.sources import Source, document_text, refuse_unreadable, squeezed

# The share of a question's words that passages, and what may be examples, must hold to bear on
# it. Examples share a question's wording, and not its subject.
OVERLAP_IF_GENERAL = (0.3, 0.8)
OVERLAP_IF_SITUATED = (0.0, 0.1)
# The question is context, and no source. Of a longer one, the model reads both ends.
QUESTION_CHARACTERS = 600
AT_EACH_END = 100  # sentences
MIN_QUOTED_BYTES = 12


class Material(NamedTuple):
    sources: tuple[Source, ...]
    question: str


def material_of(prompt: Prompt, given: list[Source] | None) -> Material | None:
    """None if the answer comes from memory."""
    if given == []:
        return None
    texts = (
        [prompt.text] if isinstance(prompt.content, str) else [m["content"] for m in prompt.content]
    )
    refuse_unreadable(texts)
    if given is None:
        return _found_in(prompt)
    refuse_unreadable([source.text for source in given])
    return Material(tuple(given), _shortened(_without(given, prompt.text)))


def _without(sources: Sequence[Source], asked: str) -> str:
    """A source that stayed in the question could not be withheld."""
    rest = asked
    for text in (source.text.strip() for source in sources):
        rest = rest.replace(text, "") if size_of(text) >= MIN_QUOTED_BYTES else rest
    held = squeezed(" ".join(source.text for source in sources))
    # Each costs a search of all sources, and only the question's ends are read.
    units = units_of(rest)
    for unit in reversed(units[:AT_EACH_END] + units[AT_EACH_END:][-AT_EACH_END:]):
        sentence = squeezed(unit.bounds.of(rest))
        if size_of(sentence) >= MIN_QUOTED_BYTES and sentence in held:
            rest = rest[: unit.bounds.start] + rest[unit.bounds.end :]
    # A page of frequent questions may hold the very one that was asked.
    return rest if rest.strip() or len(units_of(asked)) > 1 else asked


def _found_in(prompt: Prompt) -> Material | None:
    content = prompt.content
    messages = [{"role": "user", "content": content}] if isinstance(content, str) else content
    last = max((n for n, m in enumerate(messages) if m["role"] == "user"), default=-1)
    # The assistant's earlier words must not vouch for its next ones.
    spoken = {
        number: message["content"]
        for number, message in enumerate(messages)
        if message["role"] != "assistant" and message["content"].strip()
    }
    results = [number for number in spoken if messages[number]["role"] == "tool"]
    documents = list(_documents(prompt.template_arguments.get("documents")))
    if not (results or documents) and len(spoken) == 1 and len(units_of(*spoken.values())) < 2:
        return None
    question = read_turn(spoken.get(last, "")).question
    turns = {n: read_turn(text).asked(question) for n, text in spoken.items() if n not in results}
    asked = turns.get(last) or read_turn("")
    is_to_go_on_with = isinstance(content, str) and len(asked.bounds) - 1 in asked.passages
    if len(asked.bounds) < 2 or (is_to_go_on_with and not question):
        asked = turns[last] = asked._replace(passages=[])

    is_fresh = documents or any(number > last for number in results)
    stale = [spoken[number] for number in results]
    if not (is_fresh or _bears_on(asked, list(turns.values()), stale)):
        return None
    start, end = asked.stretch
    sources = [Source(text, message=prompt.origins[n]) for n, text in spoken.items() if n != last]
    if end:
        sources.append(Source(asked.text[start:end], message=prompt.origins[last], offset=start))
    rest = f"{asked.text[:start].strip()}\n{asked.text[end:].strip()}"
    return Material((*sources, *documents), _shortened(rest))


def _bears_on(asked: Turn, turns: Sequence[Turn], results: Sequence[str]) -> bool:
    passages = list(results)
    examples: list[str] = []
    for turn in turns:
        # Beside the question, labelled lines are a transcript or a record, unless one is left open.
        like_examples = turn.like_examples(turn is not asked or turn.text.rstrip().endswith(":"))
        if turn is asked and not like_examples.issuperset(turn.passages):
            return True  # It came with the question.
        for number in turn.passages:
            (examples if number in like_examples else passages).append(turn.sentence(number))
    wanted = terms_of(asked.question.rpartition(": ")[2])
    shares = OVERLAP_IF_GENERAL if asked.asks_from_memory else OVERLAP_IF_SITUATED
    return any(
        len(wanted & terms_of("\n".join(texts))) >= share * len(wanted)
        for texts, share in zip((passages, examples), shares, strict=True)
        if texts
    )


def _documents(given: object) -> Iterator[Source]:
    for document in given if isinstance(given, list | tuple) else ():
        if isinstance(document, Mapping) and (text := document_text(document)) and text.strip():
            yield Source(text)


def _shortened(question: str) -> str:
    question, half = question.strip(), QUESTION_CHARACTERS // 2
    return question if len(question) <= 2 * half else f"{question[:half]} … {question[-half:]}"
