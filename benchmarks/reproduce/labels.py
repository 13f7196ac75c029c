"""Three ways to call an answer right: the paper's two, and ours."""

import string
from collections import Counter
from collections.abc import Sequence

from transformers import AutoTokenizer

from benchmarks.data import Row, normalise
from epgs_guard.calibration.labelling import is_correct
from epgs_guard.extras import needing_extra

BERTSCORE_ABOVE = 0.9
SQUAD_F1_FROM = 0.5
# The paper's copy of TriviaQA has no lists of aliases, among which most answers find a near one.
BERTSCORE_REFERENCES = 3

LABELLERS = {
    "right_by_bertscore": "BERTScore",
    "right_by_squad_f1": "SQuAD-F1",
    "right_by_ours": "our labeller",
}


class Labeller:
    def __init__(self, bertscore_model: str) -> None:
        with needing_extra("bench"):
            from bert_score import BERTScorer
            from bert_score.utils import model2layers

        layers = model2layers[bertscore_model.rpartition("/")[2]]
        self._scorer = BERTScorer(bertscore_model, num_layers=layers, batch_size=32)
        # bert-score asks for this in each call, where transformers 5 ignores it.
        self._scorer._tokenizer = AutoTokenizer.from_pretrained(
            bertscore_model, add_prefix_space=True
        )

    def bertscores(self, rows: Sequence[Row]) -> list[float]:
        """F1 against the closest reference. An empty text, on which bert-score fails, gets 0."""
        references = [
            [text for text in row["answers"][:BERTSCORE_REFERENCES] if text.strip()] for row in rows
        ]
        whole = [n for n, row in enumerate(rows) if row["answer"].strip() and references[n]]
        if not whole:
            return [0.0] * len(rows)
        *_, f1 = self._scorer.score(
            [rows[n]["answer"] for n in whole], [references[n] for n in whole]
        )
        scores = dict(zip(whole, f1.tolist(), strict=True))
        return [scores.get(number, 0.0) for number in range(len(rows))]


def labels(row: Row) -> dict[str, bool]:
    """Whether the answer is right, by each labeller. The row has its `bertscore`."""
    return {
        "right_by_bertscore": row["bertscore"] > BERTSCORE_ABOVE,
        "right_by_squad_f1": squad_f1(row["answer"], row["answers"]) >= SQUAD_F1_FROM,
        "right_by_ours": is_correct(row["question"], row["answer"], row["answers"]),
    }


def squad_f1(answer: str, references: Sequence[str]) -> float:
    def f1(said: Counter[str], wanted: Counter[str]) -> float:
        shared = (said & wanted).total()
        return 2 * shared / (said.total() + wanted.total()) if shared else 0.0

    return max(f1(_words(answer), _words(reference)) for reference in references)


def _words(text: str) -> Counter[str]:
    """SQuAD's own script drops punctuation, where `normalise` would split at it."""
    return Counter(normalise(text.translate(str.maketrans("", "", string.punctuation))).split())
