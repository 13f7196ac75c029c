"""Fits the model that tells a prompt's passages from its instructions, chat and questions."""

import random
from collections import defaultdict
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression

from benchmarks.data import questions_outside_test_set, read_rows
from benchmarks.grounded.sets import fitting_sets
from benchmarks.grounded.written import TEXTS
from epgs_guard.grounding.acts import WEIGHTS, Chances, vectors_of
from epgs_guard.grounding.units import units_of

ACTS = Chances._fields
FROM_EACH_SET = 700
LABELS = ("Q: ", "Question: ", "User: ", "", "", "")


def examples(data: Path) -> dict[str, list[str]]:
    chance = random.Random(0)
    found: dict[str, list[str]] = defaultdict(list)
    for line in "".join(path.read_text() for path in sorted(TEXTS.glob("*.md"))).splitlines():
        if line.removeprefix("# ") in ACTS:
            own = found[line.removeprefix("# ")]
        else:
            own += _sentences(line)
    sets = fitting_sets(data)
    sources = {name: [group[0]["source"] for group in own if group] for name, own in sets.items()}
    sources["quintd"] = sorted({row["source"] for row in read_rows(data / "grounded/quintd.jsonl")})
    for name, texts in sources.items():
        sentences = sorted({s for text in texts for s in _sentences(text) if "?" not in s})
        found["passage"] += (
            sentences if name == "written" else chance.sample(sentences, FROM_EACH_SET)
        )
    found["situated"] += sorted({row["question"] for group in sets["written"] for row in group})
    found["general"] += [group[0]["question"] for group in sets["qa"]]
    for name in ("triviaqa", "nq_open", "popqa"):
        for row in chance.sample(questions_outside_test_set(data, name), FROM_EACH_SET):
            typed = row["question"].rstrip("?")
            found["general"].append(f"{typed[0].upper()}{typed[1:]}?")
            found["chat"] += [f"{chance.choice(['A', 'Answer'])}: {row['answers'][0]}"] * (
                chance.random() < 0.15
            )
    for act in ("general", "situated"):
        found[act] = [chance.choice(LABELS) + question for question in found[act]]
    return found


def fit_acts(data: Path) -> None:
    labelled = [(text, ACTS.index(act)) for act, own in examples(data).items() for text in own]
    texts, labels = zip(*labelled, strict=True)
    model = LogisticRegression(C=6, class_weight="balanced", max_iter=300)
    model.fit(vectors_of(texts), labels)
    np.savez_compressed(WEIGHTS, weights=np.half(model.coef_.T), intercepts=model.intercept_)


def _sentences(text: str) -> list[str]:
    return [unit.wording(text) for unit in units_of(text)]
