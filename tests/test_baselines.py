"""The paper's baselines and labels, against values worked out on paper."""

from math import e, exp, log

import numpy as np
import pytest
import torch

from benchmarks.reproduce import baselines
from benchmarks.reproduce.entailment import Judge, clusters
from benchmarks.reproduce.hessian import Hessian, top_eigenvalue
from benchmarks.reproduce.labels import Labeller, squad_f1
from benchmarks.reproduce.p_false import p_false, self_review
from benchmarks.reproduce.predictor import Predictor
from benchmarks.reproduce.presets import SMALL_JUDGE
from benchmarks.reproduce.sampling import Draw, sample
from epgs_guard.engine.readings import Reading
from epgs_guard.inputs.encoding import Encoder
from tests.support import NO_GROUPED_HEADS, tiny_model


def test_length_normalised_entropy():
    assert baselines.length_normalised_entropy([-1, -2, -6]) == 3


def test_semantic_entropy_weighs_by_probability_and_the_discrete_one_by_count():
    # Clusters of weight 0.1 + 0.1 and 0.6.
    weighed = baselines.semantic_entropy([0, 0, 1], [log(0.1), log(0.1), log(0.6)])
    assert weighed == pytest.approx(-(0.25 * log(0.25) + 0.75 * log(0.75)))
    assert baselines.discrete_semantic_entropy([0, 0, 1, 2]) == pytest.approx(1.5 * log(2))
    assert baselines.semantic_entropy([0, 0], [-1, -3]) == 0


def test_eigenscore():
    # Centred, the rows are (1, -1, 0) and (1, 1, -2): orthogonal, with variances 1 and 3.
    apart = baselines.eigenscore([[6, 4, 5], [1, 1, -2]])
    assert apart == pytest.approx((log(1.001) + log(3.001)) / 2)
    assert baselines.eigenscore([[6, 4, 5]] * 2) == pytest.approx((log(2.001) + log(0.001)) / 2)


def test_effective_rank():
    expected = exp(-(0.75 * log(0.75) + 0.25 * log(0.25)))
    assert baselines.effective_rank([[3, 0, 0], [0, -1, 0]]) == pytest.approx(expected)
    assert baselines.effective_rank([[1, 2, 3]] * 4) == pytest.approx(1)


def knowing_only(tokenizer, logits):
    """A model that gives these logits after any text."""
    model = tiny_model("phi")
    model.lm_head.weight.data.zero_()
    model.lm_head.bias.data.fill_(-1e4)
    for text, logit in logits.items():
        model.lm_head.bias.data[tokenizer(text).input_ids] = logit
    return Predictor(model, as_tree=True), Encoder(tokenizer, 2048)


def test_p_false(tokenizer):
    row = {"asked": "Question: Who?\n", "samples": [" Ann", " Bob"], "answer": " Ann"}
    model = knowing_only(tokenizer, {" true": 0, " false": log(2), " maybe": 0})
    assert p_false(*model, [row] * 5) == pytest.approx([0.75] * 5)
    assert "Who?\nIdeas: Ann; Bob\nProposed answer: Ann\n" in self_review(*row.values())


def test_samples_follow_the_temperature_and_not_the_batch(tokenizer):
    model = knowing_only(tokenizer, {"\n": 1, " yes": 0})
    for temperature, goes_on in ((1, 1 / (1 + e)), (0.5, 1 / (1 + e**2))):
        draws = [Draw("Well?", temperature, number) for number in range(500)]
        made = sample(*model, draws)
        assert np.mean([bool(one.text) for one in made]) == pytest.approx(goes_on, abs=0.05)
    number, longest = max(enumerate(made), key=lambda pair: len(pair[1].ids))
    assert longest.text == " yes" * len(longest.ids) == sample(*model, [draws[number]])[0].text
    assert longest.log_probabilities == pytest.approx([-log(1 + e)] * len(longest.ids))


@pytest.mark.parametrize(
    ("architecture", "overrides"),
    [("mistral", {"sliding_window": 4}), ("gemma3", {}), ("qwen2", {}), ("gpt2", NO_GROUPED_HEADS)],
)
def test_the_tree_gives_the_models_own_predictions(architecture, overrides):
    model = tiny_model(architecture, **overrides)
    predictor = Predictor(model, as_tree=True)
    for sequences in ([(5, 6, 7), (5, 6, 8, 9)], [(5, 6), (5, 6, 7, 4, 4, 3)], [(5, 9, 7)]):
        for ids, prediction in zip(sequences, predictor.read(sequences), strict=True):
            own = model(torch.tensor([ids]), output_hidden_states=True)
            expected = own.logits[0, -1].log_softmax(0), own.hidden_states[1][0, -1]
            torch.testing.assert_close(tuple(prediction), expected, atol=1e-4, rtol=1e-4)
        if len(sequences[0]) == 2:
            predictor.forget(keep=(5, 9))


def test_clusters_need_entailment_both_ways():
    def entails(pairs):
        return [set(conclusion) <= set(premise) for premise, conclusion in pairs]

    found = clusters(entails, [["ab", "a", "ba", "c", "a", "abc"], ["x", "x"]])
    assert found == [[0, 1, 0, 2, 1, 3], [0, 0]]


def test_the_real_judge():
    texts = [f"Who wrote Emma? {name}" for name in ("Jane Austen", "Mark Twain", "jane austen.")]
    assert clusters(Judge(SMALL_JUDGE).entails, [texts]) == [[0, 1, 0]]


@pytest.mark.parametrize(
    ("answer", "f1"), [("the U.S. Navy!", 1), ("Royal Navy", 0.5), ("navy navy blue", 0.4), ("", 0)]
)
def test_squad_f1(answer, f1):
    assert squad_f1(answer, ["Army", "US Navy"]) == pytest.approx(f1)


def test_bertscore():
    labeller = Labeller("FacebookAI/roberta-base")
    rows = [{"answer": text, "answers": ["", "Oslo", "Paris"]} for text in (" Paris", "a cat", " ")]
    same, other, empty = labeller.bertscores(rows)
    assert (same, empty) == (pytest.approx(1), 0)
    assert 0 < other < 0.95
    assert labeller._scorer._tokenizer.tokenize("Paris") == ["ĠParis"]


def test_power_iteration():
    # The Hessian is [[3, 2], [2, 3]], with eigenvalues 5 and 1.
    x, y = torch.ones(1, requires_grad=True), torch.ones(1, requires_grad=True)
    assert top_eigenvalue((1.5 * x**2 + 2 * x * y + 1.5 * y**2).sum(), [x, y]) == pytest.approx(5)


def test_sharpness_is_that_of_the_whole_hessian():
    sizes = {"hidden_size": 4, "intermediate_size": 4, "num_attention_heads": 2, "head_dim": 2}
    model = tiny_model("llama", "eager", vocab_size=12, initializer_range=0.5, **sizes)
    weights = dict(model.model.layers[-1].named_parameters("model.layers.2"))
    ids = torch.tensor([[3, 4, 5, 6]])

    def loss(flat):
        parts = flat.split([weight.numel() for weight in weights.values()])
        own = {n: part.view_as(w) for (n, w), part in zip(weights.items(), parts, strict=True)}
        logits = torch.func.functional_call(model, own, ids).logits[0, 1:3]
        return torch.nn.functional.cross_entropy(logits, ids[0, 2:], reduction="sum")

    flat = torch.cat([weight.flatten() for weight in weights.values()])
    expected = torch.linalg.eigvalsh(torch.autograd.functional.hessian(loss, flat)).abs().max()
    assert Hessian(model).sharpness(Reading((3, 4, 5, 6), 2, (2, 3))) == pytest.approx(
        float(expected), rel=0.05
    )
