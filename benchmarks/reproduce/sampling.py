"""One-line answers at any temperature, drawn so that batch and order do not matter."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from torch import Tensor

from benchmarks.reproduce.predictor import Ids, Prediction, Predictor
from epgs_guard.digests import digest
from epgs_guard.generation.decoding import AnswerDecoder
from epgs_guard.inputs.encoding import Encoder

MAX_NEW_TOKENS = 20


class Draw(NamedTuple):
    """Draws with one prompt and number share their random numbers, whatever the temperature."""

    prompt: str
    temperature: float
    number: int


@dataclass
class Sample:
    text: str = ""
    ids: Ids = ()  # without the token that ended the line
    log_probabilities: list[float] = field(default_factory=list)  # at temperature 1
    state: np.ndarray = field(default_factory=lambda: np.empty(0))  # of its last token


def sample(predictor: Predictor, encoder: Encoder, draws: Sequence[Draw]) -> list[Sample]:
    prompts = {draw.prompt: prompt_ids(encoder, draw.prompt) for draw in draws}
    line_ends = set(encoder.line_end_ids)
    samples = [Sample() for _ in draws]
    running = list(zip(draws, samples, strict=True))
    while running:
        predictions = predictor.read([prompts[draw.prompt] + made.ids for draw, made in running])
        running = [
            (draw, made)
            for (draw, made), prediction in zip(running, predictions, strict=True)
            if _extend(made, draw, prediction, line_ends)
        ]
    for draw, made in zip(draws, samples, strict=True):
        decoder = AnswerDecoder(encoder, prompts[draw.prompt], end_ids=[])
        made.text = "".join(map(decoder.push, made.ids)) + decoder.flush()
    return samples


def prompt_ids(encoder: Encoder, prompt: str) -> Ids:
    return tuple(encoder.prompt_ids(encoder.literal(prompt)))


def _extend(made: Sample, draw: Draw, prediction: Prediction, line_ends: set[int]) -> bool:
    """Whether the sample goes on."""
    made.state = prediction.state.numpy()
    if len(made.ids) == MAX_NEW_TOKENS:
        return False
    token = _pick(prediction.log_probabilities, draw, step=len(made.ids))
    goes_on = token not in line_ends
    if goes_on or not made.ids:  # An empty answer has the probability of its end.
        made.log_probabilities.append(float(prediction.log_probabilities[token]))
    if goes_on:
        made.ids += (token,)
    return goes_on


def _pick(log_probabilities: Tensor, draw: Draw, step: int) -> int:
    """The largest of logit plus Gumbel noise is an exact sample."""
    random = np.random.default_rng([int(digest(draw.prompt), 16), draw.number, step])
    noise = -np.log(random.standard_exponential(len(log_probabilities)))
    return int(np.argmax(log_probabilities.numpy() / draw.temperature + noise))
