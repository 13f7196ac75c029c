"""The hidden state after the claim that an answer turns on, or the mean one of prose."""

import numpy as np

from epgs_guard.signals.catalogue import Signal
from epgs_guard.signals.needs import ALONE, IN_PLACE
from epgs_guard.signals.sentences import SentenceEvidence


def _features(sentence: SentenceEvidence) -> dict[str, np.ndarray]:
    after = [claim.in_place for claim in sentence.claims]
    if sentence.role == "answer":
        after = [claim.alone or after[-1] for claim in sentence.claims if claim.is_key]
    states = [scores.state for scores in after if scores.state is not None]
    return {"hidden_state": np.mean(states, axis=0)} if states else {}


SIGNAL = Signal("states", needs=(IN_PLACE, ALONE), features=_features, vectors=("hidden_state",))
