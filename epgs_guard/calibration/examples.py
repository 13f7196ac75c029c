"""Users' examples → labelled evidence."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from rich.console import Console
from rich.progress import Progress

from epgs_guard.calibration.labelling import is_correct
from epgs_guard.claims.questions import find_question
from epgs_guard.digests import digest
from epgs_guard.errors import CalibrationError, InputError, ModelError
from epgs_guard.generation.arguments import Arguments
from epgs_guard.generation.writing import Request, write_answers
from epgs_guard.inputs.items import Item
from epgs_guard.inputs.prompts import read_prompt
from epgs_guard.inputs.replies import read_reply
from epgs_guard.inputs.sources import read_sources
from epgs_guard.pipeline.measuring import Measurer, Outcome
from epgs_guard.signals.grounded import AnyEvidence, GroundedEvidence
from epgs_guard.verdict import Verdict

CHECKED_AT_ONCE = 32
GENERATED_AT_ONCE = 8


class Example(NamedTuple):
    prompt: object
    question: str
    answer: object  # None if the model is to write it
    correct: bool | None  # None if the references are to decide it
    references: Sequence[str]
    tools: object = None
    template_arguments: object = None
    sources: object = None

    @property
    def digest(self) -> str:
        """One prompt, such as "Summarise this.", may come with many sources."""
        texts = [source.text for source in read_sources(self.sources) or []]
        return digest([self.prompt, texts] if texts else self.prompt)

    def item(self, shared: Item) -> Item:
        return replace(
            shared,
            prompt=self.prompt,
            answer=self.answer,
            tools=self.tools or shared.tools,
            template_arguments=self.template_arguments or shared.template_arguments,
            sources=shared.sources if self.sources is None else self.sources,
        )


class LabelledEvidence(NamedTuple):
    evidence: AnyEvidence
    wrong: bool
    prompt_digest: str

    @property
    def has_sources(self) -> bool:
        return isinstance(self.evidence, GroundedEvidence)


def read_examples(examples: object) -> list[Example]:
    """All are looked over before the first is measured."""
    if isinstance(examples, str | bytes | Mapping) or not isinstance(examples, Iterable):
        raise CalibrationError(
            f"examples must be a list of mappings, not {type(examples).__name__}. "
            "For a file, run: epgs-guard calibrate FILE"
        )
    read = []
    for number, example in enumerate(examples):
        try:
            read.append(read_example(example))
        except InputError as error:
            raise CalibrationError(f"examples[{number}]: {error}") from error
    return read


def read_example(example: object) -> Example:
    if not isinstance(example, Mapping) or "prompt" not in example:
        raise InputError("An example is a mapping, {prompt, answer, correct} or {prompt, answers}.")
    asked = read_prompt(example["prompt"], string_is_user_turn=False).text
    question = found.of(asked) if (found := find_question(asked)) else asked
    answer, correct, references = (example.get(key) for key in ("answer", "correct", "answers"))
    if answer is not None:
        read_reply(answer)
    read_sources(example.get("sources"))
    own = example.get("tools"), example.get("template_arguments"), example.get("sources")
    if correct is not None:
        if answer is None or correct not in (True, False):
            raise InputError("`correct` must be True or False, and needs an `answer` beside it.")
        return Example(example["prompt"], question, answer, bool(correct), (), *own)
    if isinstance(references, str):
        references = [references]
    references = list(references) if isinstance(references, Iterable) else []
    if not references or not all(isinstance(text, str) and text.strip() for text in references):
        raise InputError("It needs `correct`, or `answers` with a list of reference texts.")
    return Example(example["prompt"], question, answer, None, references, *own)


def measure_examples(
    measurer: Measurer,
    examples: Sequence[Example],
    shared: Item,
    arguments: Arguments,
    show_progress: bool,
) -> tuple[list[LabelledEvidence], Counter[str]]:
    """The examples that were scored, and how many were not for each cause.

    `shared` holds the options that every item shares.
    """
    measured: list[LabelledEvidence] = []
    left_out: Counter[str] = Counter()
    with Progress(console=Console(stderr=True), disable=not show_progress) as progress:
        task = progress.add_task("Calibrating", total=len(examples))
        for example, outcome in _outcomes(measurer, examples, shared, arguments):
            if isinstance(outcome, AnyEvidence):
                correct = example.correct
                if correct is None:
                    correct = is_correct(example.question, outcome.answer, example.references)
                measured.append(LabelledEvidence(outcome, not correct, example.digest))
            elif isinstance(outcome, ModelError):
                raise outcome
            else:
                left_out[_cause(outcome)] += 1
            progress.advance(task)
    return measured, left_out


def _cause(outcome: Verdict | Exception) -> str:
    return outcome.kind if isinstance(outcome, Verdict) else type(outcome).__name__


def _outcomes(
    measurer: Measurer, examples: Sequence[Example], shared: Item, arguments: Arguments
) -> Iterator[tuple[Example, Outcome]]:
    # The model's turn comes first, so that a bad argument for it fails early.
    requests = []
    for example in (example for example in examples if example.answer is None):
        try:
            requests.append((example, Request.of(measurer, example.item(shared))))
        except InputError as error:
            yield example, error
    requests.sort(key=lambda pair: len(pair[1].ids))  # Less padding.
    for start in range(0, len(requests), GENERATED_AT_ONCE):
        asked, batch = zip(*requests[start : start + GENERATED_AT_ONCE], strict=True)
        items, transcript = write_answers(measurer, batch, arguments)
        outcomes = measurer.measure(items, transcript)
        yield from zip(asked, outcomes, strict=True)

    answered = [example for example in examples if example.answer is not None]
    for start in range(0, len(answered), CHECKED_AT_ONCE):
        some = answered[start : start + CHECKED_AT_ONCE]
        outcomes = measurer.measure([example.item(shared) for example in some])
        yield from zip(some, outcomes, strict=True)
