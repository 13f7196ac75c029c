"""Users' examples → labelled evidence."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from rich.console import Console
from rich.progress import Progress

from epgs_guard.calibration.binding import digest
from epgs_guard.calibration.labelling import is_correct
from epgs_guard.errors import CalibrationError, InputError
from epgs_guard.evidence import Evidence
from epgs_guard.generation.arguments import Arguments
from epgs_guard.generation.running import Request, write_answers
from epgs_guard.planning import Item
from epgs_guard.prompts import read_prompt
from epgs_guard.scorer import Outcome, Scorer
from epgs_guard.text.questions import find_question

CHECKED_AT_ONCE = 32
GENERATED_AT_ONCE = 8


class Example(NamedTuple):
    prompt: object
    question: str
    answer: str | None  # None if the model is to write it
    correct: bool | None  # None if the references are to decide it
    references: Sequence[str]


class Measured(NamedTuple):
    evidence: Evidence
    wrong: bool
    prompt_digest: str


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
    if not isinstance(answer, str | None):
        raise InputError(f"`answer` must be a string, not {type(answer).__name__}.")
    if correct is not None:
        if answer is None or correct not in (True, False):
            raise InputError("`correct` must be True or False, and needs an `answer` beside it.")
        return Example(example["prompt"], question, answer, bool(correct), ())
    if isinstance(references, str):
        references = [references]
    references = list(references) if isinstance(references, Iterable) else []
    if not references or not all(isinstance(text, str) and text.strip() for text in references):
        raise InputError("It needs `correct`, or `answers` with a list of reference texts.")
    return Example(example["prompt"], question, answer, None, references)


def measure_examples(
    scorer: Scorer,
    examples: Sequence[Example],
    template: Item,
    arguments: Arguments,
    show_progress: bool,
) -> tuple[list[Measured], Counter[str]]:
    """The examples that were scored, and how many were not for each cause.

    `template` holds the options that every item shares.
    """
    measured: list[Measured] = []
    left_out: Counter[str] = Counter()
    with Progress(console=Console(stderr=True), disable=not show_progress) as progress:
        task = progress.add_task("Calibrating", total=len(examples))
        for example, answer, outcome in _outcomes(scorer, examples, template, arguments):
            if isinstance(outcome, Evidence):
                correct = example.correct
                if correct is None:
                    correct = is_correct(example.question, answer, example.references)
                measured.append(Measured(outcome, not correct, digest(example.prompt)))
            else:
                left_out[outcome if isinstance(outcome, str) else type(outcome).__name__] += 1
            progress.advance(task)
    return measured, left_out


def _outcomes(
    scorer: Scorer, examples: Sequence[Example], template: Item, arguments: Arguments
) -> Iterator[tuple[Example, str, Outcome]]:
    # The model's turn comes first, so that a bad argument for it fails early.
    requests = []
    for example in (example for example in examples if example.answer is None):
        try:
            requests.append((example, Request.of(scorer, example.prompt, template.chat)))
        except InputError as error:
            yield example, "", error
    requests.sort(key=lambda pair: len(pair[1].ids))  # Less padding.
    for start in range(0, len(requests), GENERATED_AT_ONCE):
        asked, batch = zip(*requests[start : start + GENERATED_AT_ONCE], strict=True)
        items, transcript = write_answers(scorer, batch, arguments)
        outcomes = scorer.score([replace(i, perturb=template.perturb) for i in items], transcript)
        yield from zip(asked, (str(item.answer) for item in items), outcomes, strict=True)

    answered = [example for example in examples if example.answer is not None]
    for start in range(0, len(answered), CHECKED_AT_ONCE):
        some = answered[start : start + CHECKED_AT_ONCE]
        outcomes = scorer.score([replace(template, prompt=e.prompt, answer=e.answer) for e in some])
        yield from zip(some, (str(example.answer) for example in some), outcomes, strict=True)
