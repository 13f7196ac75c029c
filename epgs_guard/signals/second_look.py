"""How well a short answer predicts its question.

A wrong answer is often the famous neighbour of the right one. It follows from the question as
easily, but the question does not follow from it.
"""

from contextlib import suppress

from epgs_guard.engine.readings import Job
from epgs_guard.errors import InputError
from epgs_guard.signals.catalogue import Signal
from epgs_guard.signals.needs import Need
from epgs_guard.signals.sentences import SentenceEvidence
from epgs_guard.signals.subject import Subject, without_gradient

REVERSAL = """Answer: Danube
Question: Which river flows through Vienna?

Answer: Georges Bizet
Question: Who composed the opera Carmen?

Answer: {}
Question: """

# In nats. A long question could otherwise outweigh all else.
MAX_DROP = 20


def _question(subject: Subject) -> dict[str, Job]:
    """What a passage or an earlier turn has given away says nothing about the answer."""
    encoder, context, claims = subject.exchange.encoder, subject.context, subject.opening_claims
    if context.start < 0 or all(map(context.holds, claims)):
        return {}
    # The first word is cut into other tokens after a space than after a line break.
    words = [word for word in context.own_words() if word.start]
    leads = {
        "as asked": subject.exchange.rendered.up_to(context.start),
        "after the answer": encoder.literal(REVERSAL.format(", ".join(claims))),
    }
    with suppress(InputError):
        return {
            key: [without_gradient(encoder.encode(lead, context.question), words)]
            for key, lead in leads.items()
        }
    return {}


QUESTION = Need("question", _question)


def _features(sentence: SentenceEvidence) -> dict[str, float]:
    if sentence.role == "prose" or not (question := sentence.observed(QUESTION)):
        return {}
    as_asked, after = question["as asked"].scores, question["after the answer"].scores
    return {
        "question_surprise_drop": min(max(as_asked.nll - after.nll, -MAX_DROP), MAX_DROP),
        "question_mean_surprise": after.nll / len(after.tokens),
        "question_peak_surprise": max(token.nll for token in after.tokens),
    }


SIGNAL = Signal(
    "second look",
    needs=(QUESTION,),
    features=_features,
    numbers=("question_surprise_drop", "question_mean_surprise", "question_peak_surprise"),
    is_thorough=True,
    is_optional=True,
)
