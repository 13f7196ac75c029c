"""Whether a short answer only repeats its question."""

from statistics import fmean

from epgs_guard.signals.catalogue import Signal
from epgs_guard.signals.sentences import SentenceEvidence


def _features(sentence: SentenceEvidence) -> dict[str, float]:
    if sentence.role == "prose":
        return {}
    return {"share_repeating_question": fmean([f.claim.is_echo for f in sentence.facts] or [0])}


SIGNAL = Signal(
    "echo", needs=(), features=_features, numbers=("share_repeating_question",), is_scale_free=True
)
