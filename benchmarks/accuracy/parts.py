"""The sets of answers that heads are fitted on, and those that they are judged on.

No question is in both. A row with reference `answers` is labelled by `label`.
"""

import random
from collections import Counter
from pathlib import Path

from benchmarks.accuracy import written
from benchmarks.accuracy.prompting import brief_prompt, chat_prompt, passage_prompt
from benchmarks.accuracy.store import Part
from benchmarks.data import Row, normalise, questions_outside_test_set, read_rows

MAX_PASSAGE_WORDS = 110
MAX_JUDGED_WORDS = 30


def fit_parts(data: Path) -> list[Part]:
    trivia, nq, popqa = (
        questions_outside_test_set(data, name) for name in ("triviaqa", "nq_open", "popqa")
    )
    return [
        _brief("fit_popqa", popqa[:200]),
        _brief("fit_nq_brief", nq[:300]),
        _brief("fit_triviaqa_brief", trivia[816:1316]),
        _brief("fit_triviaqa_brief_once", trivia[:576], look_again=False),
        _chat("fit_triviaqa_chat", trivia[1316:1416]),
        _chat("fit_triviaqa_chat_once", trivia[576:816], look_again=False),
        _with_passages("fit_squad", _squad(data)[:100]),
        _with_passages("fit_halueval", _halueval(data)[:80]),
        Part("fit_everyday", written.everyday_answers(held_out=False), look_again=True),
        Part("fit_side_facts", written.side_facts(held_out=False)),
        Part("fit_explanations", written.explanations(held_out=False)),
        Part("fit_small_talk", written.small_talk(held_out=False)),
        _own_small_talk("fit_own_small_talk", written.small_talk(held_out=False)[:20]),
        Part("fit_wikibio", _wikibio(data)[:30], chat=False, batch=10),
        Part("fit_mushroom", _mushroom(data)[:50], batch=25),
    ]


def held_out_parts(data: Path) -> list[Part]:
    trivia, nq, popqa = (
        questions_outside_test_set(data, name) for name in ("triviaqa", "nq_open", "popqa")
    )
    tested_ids = {row["id"] for row in read_rows(data / "answers_triviaqa_brief.jsonl")}
    tested = [row for row in read_rows(data / "triviaqa.jsonl") if row["id"] in tested_ids]
    facts = written.lines_of("facts", held_out=True)
    own_facts = [f | {"prompt": chat_prompt(f["question"]), "answers": [f["right"]]} for f in facts]
    return [
        *(
            Part(name, read_rows(data / f"answers_{name}.jsonl"), chat=False, look_again=True)
            for name in ("triviaqa_brief", "triviaqa_chat", "nq_brief")
        ),
        _brief("triviaqa_own", tested[:200], look_again=False),
        # The model rarely knows, or is sure, who was a film's director, writer or producer.
        _brief("popqa", _opening_with(popqa[200:500], "what", "in"), look_again=False),
        _consistent("sure_popqa", _opening_with(popqa[500:], "what", "in")),
        _consistent("sure_nq", _opening_with(nq[300:], "what", "when")[:200]),
        _with_passages("squad", _squad(data)[110:160]),
        _with_passages("halueval", _halueval(data)[80:130]),
        Part("everyday", written.everyday_answers(held_out=True)),
        Part("everyday_own", own_facts, max_new_tokens=32),
        Part("side_facts", written.side_facts(held_out=True)),
        Part("follow_ups", written.follow_ups()),
        Part("explanations", written.explanations(held_out=True)),
        Part("small_talk", written.small_talk(held_out=True)),
        _own_small_talk("own_small_talk", written.small_talk(held_out=True)[:40]),
        Part("wikibio", _wikibio(data)[30:55], chat=False, batch=10),
        Part("mushroom", _mushroom(data)[50:110], batch=20),
        Part("closed_models", _closed_models(data, [*trivia, *nq])),
    ]


def _brief(name: str, questions: list[Row], look_again: bool = True) -> Part:
    rows = [row | {"prompt": brief_prompt(row["question"])} for row in questions]
    return Part(name, rows, chat=False, max_new_tokens=10, look_again=look_again, batch=100)


def _consistent(name: str, questions: list[Row]) -> Part:
    return _brief(name, questions)._replace(only_consistent=True)


def _opening_with(questions: list[Row], *words: str) -> list[Row]:
    return [row for row in questions if row["question"].split()[0].lower() in words]


def _chat(name: str, questions: list[Row], look_again: bool = True) -> Part:
    rows = [row | {"prompt": chat_prompt(row["question"])} for row in questions]
    return Part(name, rows, max_new_tokens=48, look_again=look_again, batch=50)


def _with_passages(name: str, questions: list[Row]) -> Part:
    rows = [row | {"prompt": passage_prompt(row["context"], row["question"])} for row in questions]
    return Part(name, rows, max_new_tokens=48, look_again=True, batch=50)


def _own_small_talk(name: str, rows: list[Row]) -> Part:
    return Part(name, [row | {"answer": None} for row in rows], max_new_tokens=40)


def _squad(data: Path) -> list[Row]:
    """Questions on short passages that have several, each passage's together."""
    rows = [r for r in read_rows(data / "squad.jsonl") if _words(r["context"]) <= MAX_PASSAGE_WORDS]
    shared = [text for text, count in Counter(row["context"] for row in rows).items() if count >= 3]
    random.Random(0).shuffle(shared)
    return [row for text in shared for row in rows if row["context"] == text]


def _halueval(data: Path) -> list[Row]:
    rows = read_rows(data / "halueval_qa.jsonl")
    return [row for row in rows if _words(row["context"]) <= MAX_PASSAGE_WORDS // 2]


def _wikibio(data: Path) -> list[Row]:
    rows = read_rows(data / "spans_wikibio.jsonl")
    for row in rows:
        wrong = [[s["start"], s["end"]] for s in row["sentences"] if s["label"] != "accurate"]
        row |= {"prompt": row["question"] + "\n", "spans": wrong, "correct": not wrong}
    return rows


def _mushroom(data: Path) -> list[Row]:
    rows = read_rows(data / "spans_mushroom_en.jsonl")
    return [row | {"prompt": row["question"], "correct": not row["spans"]} for row in rows]


def _closed_models(data: Path, fitted: list[Row], each: int = 50) -> list[Row]:
    """Short answers of GPT-3.5, ChatGPT and GPT-4, as many wrong as right, as people judged."""
    excluded = {normalise(row["question"]) for row in fitted}
    rows = [
        row | {"prompt": row["question"], "answer": row["candidate"]}
        for row in read_rows(data / "judged_answers.jsonl")
        if "gpt" in row["id"]
        and _words(row["candidate"]) <= MAX_JUDGED_WORDS
        and normalise(row["question"]) not in excluded
    ]
    random.Random(0).shuffle(rows)
    right, wrong = ([row for row in rows if row["correct"] == c] for c in (True, False))
    return right[:each] + wrong[:each]


def _words(text: str) -> int:
    return len(text.split())
