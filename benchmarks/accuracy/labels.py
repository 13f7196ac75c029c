"""Which stored answers, and which of their sentences, are wrong."""

from collections.abc import Sequence

from benchmarks.data import Row, matches_reference
from epgs_guard.calibration.fitting import Labelled
from epgs_guard.calibration.labelling import is_correct
from epgs_guard.inputs.spans import Bounds
from epgs_guard.signals.sentences import SentenceEvidence, sentences_of


def labelled(rows: Sequence[Row]) -> list[Row]:
    return [row if "correct" in row else row | {"correct": _judge(row)} for row in rows]


def _judge(row: Row) -> bool:
    """Alias match, as in the test files. It misses too many answers that reword a passage."""
    if row.get("context"):
        return is_correct(row["question"], row["answer"], row["answers"])
    return matches_reference(row["answer"], row["answers"], row["question"])


def touches(span: Bounds, wrong_spans: Sequence[Sequence[int]]) -> bool:
    return any(start < span.end and span.start < end for start, end in wrong_spans)


def labelled_sentences(row: Row) -> list[Labelled]:
    """Without marked spans, an answer's label is that of its first sentence."""

    def is_wrong(sentence: SentenceEvidence) -> bool:
        if "spans" not in row:
            return not row["correct"]
        spans = (row["evidence"].spans[weighed.claim.span] for weighed in sentence.claims)
        return any(touches(span, row["spans"]) for span in spans)

    sentences = sentences_of(row["evidence"]) if row["evidence"] else []
    is_all_labelled = "spans" in row or "small_talk" in row["part"]
    # Small talk is all right, so it shares a source with sentences that can be wrong.
    source = (
        "fit_explanations" if "small_talk" in row["part"] else row["part"].removesuffix("_once")
    )
    source += row.get("model", "")
    return [
        Labelled(sentence, is_wrong(sentence), row["question"], source)
        for sentence in (sentences if is_all_labelled else sentences[:1])
    ]
