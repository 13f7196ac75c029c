"""One model, and every way of measuring its answers. Each measure adds fields to rows."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch

from benchmarks.accuracy.held_out import without_second_look
from benchmarks.data import Row
from benchmarks.reproduce import baselines
from benchmarks.reproduce.entailment import Judge, clusters
from benchmarks.reproduce.hessian import Hessian
from benchmarks.reproduce.labels import Labeller
from benchmarks.reproduce.p_false import p_false
from benchmarks.reproduce.predictor import Predictor
from benchmarks.reproduce.sampling import Draw, Sample, prompt_ids, sample
from epgs_guard.engine.anatomy import Anatomy, unwrap
from epgs_guard.engine.disturbances import Placement, disturbing
from epgs_guard.engine.engine import Engine
from epgs_guard.engine.private_copy import private_copy
from epgs_guard.engine.readings import Noise, Reading
from epgs_guard.errors import EmptyAnswerError
from epgs_guard.inputs.encoding import Encoder
from epgs_guard.inputs.items import Item
from epgs_guard.pipeline.measuring import Measurer
from epgs_guard.pipeline.plan import Plan
from epgs_guard.risk.shipped import stock_calibration
from epgs_guard.risk.verdicts import verdict_for
from epgs_guard.settings import PAPER, Settings
from epgs_guard.signals.evidence import Evidence

ANSWER_TEMPERATURE = 0.1
STATES_TEMPERATURE = 0.5
SAMPLES = 10
STUBBORN_SAMPLES = 5


class Lab:
    def __init__(self, model: Any, tokenizer: Any, judge: str, bertscore_model: str) -> None:
        self.model, self.tokenizer = model, tokenizer
        self.judge_name, self.bertscore_model = judge, bertscore_model
        self._measurers: dict[str, Measurer] = {}
        self._engines: dict[object, Engine] = {}
        self._prompts: set[str] = set()
        self.engine = self.measurer({}).engine
        self.encoder: Encoder = self.measurer({}).encoder
        as_tree = self.engine.path_name == "tuned"
        self._writer, self._reviewer = Predictor(model, as_tree), Predictor(model, as_tree)

    def measurer(self, options: Mapping[str, Any]) -> Measurer:
        """Scorers of one location share an engine, so that a clean prompt is computed once."""
        if (key := repr(options)) not in self._measurers:
            settings = Settings(**{**options, "find_sources": False})
            engine = self._engines.get(settings.location)
            self._measurers[key] = Measurer(self.model, self.tokenizer, settings, engine)
            self._engines[settings.location] = self._measurers[key].engine
        return self._measurers[key]

    def forget(self) -> None:
        """Drop all that one measure has left for the next to reuse."""
        self._prompts.clear()
        self._writer.forget(keep=())
        self._reviewer.forget(keep=())
        for engine in self._engines.values():
            engine.clear_cache()

    def answers(self, rows: Sequence[Row], temperature: float = ANSWER_TEMPERATURE) -> list[Row]:
        # A number of its own keeps the answer independent of the samples.
        return [
            {"answer": made.text, "probability": math.exp(sum(made.log_probabilities))}
            | {"length": len(made.ids)}
            for (made,) in self._draw(rows, [(temperature, SAMPLES)])
        ]

    def samples(self, rows: Sequence[Row], with_states: bool = True) -> list[Row]:
        temperatures = [1.0, STATES_TEMPERATURE] if with_states else [1.0]
        kinds = [(temperature, number) for temperature in temperatures for number in range(SAMPLES)]
        return [
            _of_samples(drawn[:SAMPLES]) | (_of_states(drawn[SAMPLES:]) if with_states else {})
            for drawn in self._draw(rows, kinds)
        ]

    def states(self, rows: Sequence[Row]) -> list[Row]:
        kinds = [(STATES_TEMPERATURE, number) for number in range(SAMPLES)]
        return list(map(_of_states, self._draw(rows, kinds)))

    def p_false(self, rows: Sequence[Row]) -> list[Row]:
        return [{"p_false": score} for score in p_false(self._reviewer, self.encoder, rows)]

    def semantic_entropies(self, rows: Sequence[Row]) -> list[Row]:
        texts = [[f"{row['question']} {text.strip()}" for text in row["samples"]] for row in rows]
        return [
            {
                "se": baselines.semantic_entropy(own, row["sample_log_probabilities"]),
                "dse": baselines.discrete_semantic_entropy(own),
            }
            for row, own in zip(rows, clusters(self._judge.entails, texts), strict=True)
        ]

    def bertscores(self, rows: Sequence[Row]) -> list[Row]:
        return [{"bertscore": score} for score in self._labeller.bertscores(rows)]

    def epgs(self, rows: Sequence[Row], **overrides: Any) -> list[Row]:
        """The paper's score, with the two controls that the same masked tokens give."""
        return [
            {"epgs": e.epgs, "nll": e.signals.nll, "gradient_norm": e.signals.gradient_norm}
            if e
            else {}
            for e in self.evidence(rows, PAPER | overrides)
        ]

    def verdicts(self, rows: Sequence[Row]) -> list[Row]:
        """No risk depends on the perturbed copy, and the thorough evidence holds the default's."""
        return [
            {
                "default": _risk(without_second_look(evidence), thorough=False),
                "thorough": _risk(evidence, thorough=True),
                "nll_of_claims": evidence.signals.nll,
            }
            if evidence
            else {}
            for row, evidence in zip(
                rows, self.evidence(rows, {"thorough": True}, perturb=False), strict=True
            )
        ]

    def sharpness(self, rows: Sequence[Row]) -> list[Row]:
        planner = self.measurer(PAPER).planner
        plans = [planner.plan(Item(row["prompt"], row["answer"], chat=False)) for row in rows]
        return [
            {"sharpness": self._hessian.sharpness(plan.masked)} if isinstance(plan, Plan) else {}
            for plan in plans
        ]

    @torch.no_grad()
    def noise_ratio(self, prompt: str, sigma: float) -> float:
        """‖δ‖ / ‖E‖ over the prompt, for the very noise that the library adds."""
        anatomy, ids = self._copy, prompt_ids(self.encoder, prompt)
        noisy = Reading(ids, len(ids), (), Noise(sigma, relative=False, last_tokens=None, seed=0))
        inputs = torch.tensor([ids], device=anatomy.device)
        clean = anatomy.embedding(inputs).float()
        with disturbing(anatomy, [Placement(noisy, range(len(ids)))]):
            return float((anatomy.embedding(inputs).float() - clean).norm() / clean.norm())

    def evidence(
        self, rows: Sequence[Row], options: Mapping[str, Any], perturb: bool = True
    ) -> list[Evidence | None]:
        """None stands for an answer that is empty or claims nothing."""
        items = [Item(row["prompt"], row["answer"], chat=False, perturb=perturb) for row in rows]
        outcomes = self.measurer(options).measure(items)
        for outcome in outcomes:
            if isinstance(outcome, Exception) and not isinstance(outcome, EmptyAnswerError):
                raise outcome
        return [outcome if isinstance(outcome, Evidence) else None for outcome in outcomes]

    def _draw(self, rows: Sequence[Row], kinds: Sequence[tuple[float, int]]) -> list[list[Sample]]:
        if not (prompts := {row["prompt"] for row in rows}) <= self._prompts:
            self._writer.forget(keep=prompt_ids(self.encoder, rows[0]["prompt"]))
            self._prompts = prompts
        draws = [Draw(row["prompt"], *kind) for row in rows for kind in kinds]
        made = sample(self._writer, self.encoder, draws)
        return [made[start : start + len(kinds)] for start in range(0, len(made), len(kinds))]

    @cached_property
    def _copy(self) -> Anatomy:
        return Anatomy(private_copy(unwrap(self.model)))

    @cached_property
    def _hessian(self) -> Hessian:
        return Hessian(self.model)

    @cached_property
    def _judge(self) -> Judge:
        return Judge(self.judge_name)

    @cached_property
    def _labeller(self) -> Labeller:
        return Labeller(self.bertscore_model)


def _of_samples(samples: Sequence[Sample]) -> Row:
    means = [float(np.mean(made.log_probabilities)) for made in samples]
    return {
        "samples": [made.text for made in samples],
        "sample_log_probabilities": means,
        "lne": baselines.length_normalised_entropy(means),
        "stubborn": len({made.text.strip() for made in samples[:STUBBORN_SAMPLES]}) == 1,
    }


def _of_states(samples: Sequence[Sample]) -> Row:
    states = np.stack([made.state for made in samples])
    return {
        "eigenscore": baselines.eigenscore(states),
        "effective_rank": baselines.effective_rank(states),
    }


def _risk(evidence: Evidence, thorough: bool) -> float | None:
    stock = stock_calibration(evidence.conditions.weights, Settings(thorough=thorough))
    return verdict_for(evidence, stock).risk
