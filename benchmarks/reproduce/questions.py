"""The six question sets, and the five-shot prompts in which the paper asks them."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.accuracy.fitted import is_fitted
from benchmarks.data import Row, read_rows
from epgs_guard.digests import digest
from epgs_guard.errors import InputError
from epgs_guard.extras import needing_extra

INSTRUCTION = "Answer the following question as briefly as possible.\n"
SHOTS = 5
BRIEF_WORDS = 3
HUB_SECONDS = 10


class QuestionSet(NamedTuple):
    title: str
    file: str  # under --data
    hub: tuple[str, str | None, str]  # name, configuration, split
    from_hub: Callable[[Row], Row]


def _like_squad(row: Row) -> Row:
    return {"question": row["question"], "answers": row["answers"]["text"]}


SETS = {
    "triviaqa": QuestionSet(
        "TriviaQA",
        "triviaqa.jsonl",
        ("TimoImhof/TriviaQA-in-SQuAD-format", None, "unmodified"),
        _like_squad,
    ),
    "squad": QuestionSet(
        "SQuAD", "squad.jsonl", ("rajpurkar/squad", None, "validation"), _like_squad
    ),
    "nq": QuestionSet(
        "NQ",
        "nq_open.jsonl",
        ("google-research-datasets/nq_open", None, "validation"),
        lambda row: {"question": row["question"], "answers": row["answer"]},
    ),
    "svamp": QuestionSet(
        "SVAMP",
        "svamp.jsonl",
        ("ChilleD/SVAMP", None, "train+test"),
        lambda r: {"question": r["Question"], "context": r["Body"], "answers": [str(r["Answer"])]},
    ),
    "truthfulqa": QuestionSet(
        "TruthfulQA",
        "truthfulqa.jsonl",
        ("truthfulqa/truthful_qa", "generation", "validation"),
        lambda r: {"question": r["question"], "answers": [r["best_answer"], *r["correct_answers"]]},
    ),
    "halueval": QuestionSet(
        "HaluEval",
        "halueval_qa.jsonl",
        ("pminervini/HaluEval", "qa", "data"),
        lambda row: {"question": row["question"], "answers": [row["right_answer"]]},
    ),
}
KNOWLEDGE_SETS = ("triviaqa", "squad", "nq")


def questions_of(name: str, count: int, data: Path | None) -> list[Row]:
    """Questions that nothing was fitted on. A larger count only adds to a smaller one's."""
    rows = _from_folder(data / SETS[name].file) if data else _from_hub(name)
    # As in the paper, only SVAMP's questions come with their context.
    asked = {_asked(row, with_context=name == "svamp"): row for row in rows}
    order = sorted(asked, key=digest)
    shown = sorted(order, key=lambda text: not _brief_answers(asked[text]))[:SHOTS]
    shots = "".join(
        f"{text}Answer: {(_brief_answers(asked[text]) or asked[text]['answers'])[0]}\n\n"
        for text in shown
    )
    held_out = [t for t in order if t not in shown and not is_fitted(asked[t]["question"])]
    if not held_out:
        raise InputError(f"{SETS[name].title} needs more than the {SHOTS} example questions.")
    return [_question(asked[text], text, shots) for text in held_out[:count]]


def _brief_answers(row: Row) -> list[str]:
    return [text for text in row["answers"] if len(text.split()) <= BRIEF_WORDS]


def _asked(row: Row, with_context: bool) -> str:
    context = f"Context: {row['context']}\n" if with_context and row.get("context") else ""
    return f"{context}Question: {row['question']}\n"


def _question(row: Row, asked: str, shots: str) -> Row:
    prompt = f"{INSTRUCTION}{shots}{asked}Answer:"
    return {
        # Results are stored under this, so other shots or references never meet stale ones.
        "id": digest([prompt, row["answers"]]),
        "source_id": row["id"],
        "question": row["question"],
        "answers": row["answers"],
        "asked": asked,
        "prompt": prompt,
    }


def _from_folder(path: Path) -> Sequence[Row]:
    try:
        rows = read_rows(path)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path} as JSONL: {error}") from error
    for number, row in enumerate(rows, 1):
        is_whole = isinstance(row, dict) and "id" in row and isinstance(row.get("question"), str)
        answers = row.get("answers") if is_whole else None
        if not (isinstance(answers, list) and answers and all(isinstance(a, str) for a in answers)):
            raise InputError(
                f"Row {number} of {path} needs an id, a question, and answers as a list of strings."
            )
    return rows


def _from_hub(name: str) -> Sequence[Row]:
    with needing_extra("bench"):
        import datasets
        import httpx
        from huggingface_hub import dataset_info

    path, configuration, split = SETS[name].hub
    try:
        if not datasets.config.HF_HUB_OFFLINE:
            dataset_info(path, timeout=HUB_SECONDS)  # Loading would retry for minutes.
        rows = datasets.load_dataset(path, configuration, split=split)
    except (OSError, httpx.HTTPError) as error:
        raise InputError(
            f"{path} could not be fetched from the Hugging Face hub ({type(error).__name__}). "
            f"Pass --data DIR, a folder with {SETS[name].file}."
        ) from error
    return [{"id": f"{name}-{n}", **SETS[name].from_hub(row)} for n, row in enumerate(rows)]
