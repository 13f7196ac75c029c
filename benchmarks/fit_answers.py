"""A model's own answers to questions outside the test set, labelled by alias match."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.answering import answer_greedily
from benchmarks.data import Row, matches_reference, questions_outside_test_set, run_resumably

BATCH = 48

SHOTS = """Give a short answer to each question.
Question: Which river flows through Vienna?
Answer: Danube

Question: Who composed the opera Carmen?
Answer: Georges Bizet

Question: In which year did the Suez Canal open?
Answer: 1869

"""


def brief_prompt(question: str) -> str:
    return f"{SHOTS}Question: {question}\nAnswer:"


def chat_prompt(question: str) -> list[Row]:
    return [
        {"role": "system", "content": "Reply with a single sentence."},
        {"role": "user", "content": question},
    ]


class Part(NamedTuple):
    name: str
    source: str
    questions: slice
    prompt: Callable[[str], str | list[Row]]
    max_new_tokens: int


PARTS = (
    Part("triviaqa_brief", "triviaqa", slice(0, 576), brief_prompt, 10),
    Part("nq_brief", "nq_open", slice(0, 144), brief_prompt, 10),
    Part("triviaqa_chat", "triviaqa", slice(576, 816), chat_prompt, 48),
)


def own_answers(model: Any, tokenizer: Any, data: Path, store: Path) -> list[Row]:
    answered: list[Row] = []
    for part in PARTS:
        questions = questions_outside_test_set(data, part.source)[part.questions]
        questions.sort(key=lambda row: len(row["question"]))  # Less padding.
        answered += run_resumably(questions, store, partial(_answer, model, tokenizer, part), BATCH)
    return answered


def _answer(model: Any, tokenizer: Any, part: Part, questions: Sequence[Row]) -> list[Row]:
    prompts = [part.prompt(row["question"]) for row in questions]
    answers = answer_greedily(model, tokenizer, prompts, part.max_new_tokens)
    return [
        {
            "part": part.name,
            "prompt": prompt,
            "answer": answer,
            "correct": matches_reference(answer, row["answers"], row["question"]),
        }
        for row, prompt, answer in zip(questions, prompts, answers, strict=True)
    ]
