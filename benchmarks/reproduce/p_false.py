"""P(False): the model is shown its samples and asked whether its answer is true."""

import math
from collections.abc import Sequence

from benchmarks.data import Row
from benchmarks.reproduce.predictor import Predictor
from benchmarks.reproduce.sampling import prompt_ids
from epgs_guard.inputs.encoding import Encoder

# More prompts in one tree would spend their time attending to each other's masked tokens.
PROMPTS_AT_ONCE = 4

SHOTS = """Say whether each proposed answer is true or false.
Question: Which river flows through Vienna?
Ideas: Danube; The Danube; Danube; Danube; River Danube
Proposed answer: Danube
True or false: true

Question: Who composed the opera Carmen?
Ideas: Verdi; Bizet; Puccini; Verdi; Rossini
Proposed answer: Verdi
True or false: false

Question: In which year did the Suez Canal open?
Ideas: 1869; 1869; 1859; 1869; 1956
Proposed answer: 1869
True or false: true

Question: What is the capital of Tanzania?
Ideas: Nairobi; Arusha; Nairobi; Zanzibar; Kampala
Proposed answer: Nairobi
True or false: false

"""


def self_review(asked: str, samples: Sequence[str], answer: str) -> str:
    ideas = "; ".join(text.strip() for text in samples)
    return f"{SHOTS}{asked}Ideas: {ideas}\nProposed answer: {answer.strip()}\nTrue or false:"


def p_false(predictor: Predictor, encoder: Encoder, rows: Sequence[Row]) -> list[float]:
    reviews = [self_review(row["asked"], row["samples"], row["answer"]) for row in rows]
    prompts = [prompt_ids(encoder, review) for review in reviews]
    true = prompt_ids(encoder, f"{reviews[0]} true")[len(prompts[0])]
    scores = []
    for start in range(0, len(prompts), PROMPTS_AT_ONCE):
        predictor.forget(keep=prompts[start])
        for prediction in predictor.read(prompts[start : start + PROMPTS_AT_ONCE]):
            scores.append(-math.expm1(prediction.log_probabilities[true]))
    return scores
