"""Scores do not depend on batch, order, cache state or other threads."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from peft import LoraConfig, get_peft_model

from epgs_guard import EPGSDetector
from tests.support import JAWS, PAIRS, SMOL, assert_same_scores, tiny_model


def check_cold(detector, pairs):
    verdicts = []
    for pair in pairs:
        detector.clear_cache()
        verdicts.append(detector.check(*pair))
    return verdicts


def check_together(detector, pairs):
    return detector.check_batch(*zip(*pairs, strict=True))


def test_scores_repeat_exactly(smol):
    assert EPGSDetector(*smol).check(*JAWS) == EPGSDetector(*smol).check(*JAWS)


def test_batch_order_and_cache_do_not_matter(detector):
    expected = check_cold(detector, PAIRS)
    for order in (1, -1):
        for verdict, alone in zip(
            check_together(detector, PAIRS[::order]), expected[::order], strict=True
        ):
            assert_same_scores(verdict, alone)


def test_risk_holds_in_bfloat16():
    detector = EPGSDetector.from_pretrained(SMOL, dtype="bfloat16")
    expected = [verdict.risk for verdict in check_cold(detector, PAIRS)]
    verdicts = check_together(detector, PAIRS)
    assert [verdict.risk for verdict in verdicts] == pytest.approx(expected, abs=0.02)
    assert verdicts[0].calibration.source == "shipped"


@pytest.fixture(scope="module")
def cramped_and_uncached(tokenizer):
    model = tiny_model()
    return [EPGSDetector(model, tokenizer, chat=False, cache_bytes=size) for size in (12_000, 0)]


few_words = st.lists(st.sampled_from(["red", "Oslo", "7"]), min_size=1, max_size=14).map(" ".join)


@given(pairs=st.lists(st.tuples(few_words, few_words.map(" {}".format)), min_size=1, max_size=5))
def test_overlapping_prefixes_under_eviction(cramped_and_uncached, pairs):
    cramped, uncached = cramped_and_uncached
    for verdict, pair in zip(check_together(cramped, pairs), pairs, strict=True):
        assert_same_scores(verdict, uncached.check(*pair))
    assert cramped.cached_bytes <= 12_000
    assert uncached.cached_bytes == 0


def test_a_shared_prefix_is_stored_once(tokenizer):
    detector = EPGSDetector(tiny_model(), tokenizer)
    passage = "Some words of context. " * 100
    detector.check(passage + "Who directed Jaws?", "Spielberg")
    after_first = detector.cached_bytes
    detector.check(passage + "Who directed Alien?", "Scott")
    assert after_first < detector.cached_bytes < 1.1 * after_first


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.model.layers[0].mlp.up_proj.weight.data.mul_(2),
        lambda model: model.model.layers[0].mlp.up_proj.weight.detach()[1:].mul_(2),
        lambda model: model.to(torch.bfloat16),
    ],
    ids=["through data", "in place", "cast"],
)
def test_changed_weights_are_followed(tokenizer, change):
    model = tiny_model()
    detector = EPGSDetector(model, tokenizer)
    before = detector.check(*JAWS)
    change(model)
    assert detector.check(*JAWS) == EPGSDetector(model, tokenizer).check(*JAWS) != before


def test_a_switched_adapter_is_followed(tokenizer):
    base_nll = EPGSDetector(tiny_model(), tokenizer).check(*JAWS).signals.nll
    model = get_peft_model(tiny_model(), LoraConfig(init_lora_weights=False))
    detector = EPGSDetector(model, tokenizer)
    assert detector.check(*JAWS).signals.nll != pytest.approx(base_nll)
    with model.disable_adapter():
        assert detector.check(*JAWS).signals.nll == pytest.approx(base_nll)


def test_threads_check_while_another_generates(tokenizer):
    model = tiny_model()
    detector = EPGSDetector(model, tokenizer, perturbation="dropout")
    expected = check_cold(detector, PAIRS)

    def generate():
        return model.generate(torch.tensor([[5, 6, 7]]), max_new_tokens=60).tolist()

    undisturbed = generate()
    with ThreadPoolExecutor(8) as pool:
        generations = [pool.submit(generate) for _ in range(2)]
        verdicts = list(pool.map(lambda pair: detector.check(*pair), PAIRS * 4))
    assert [generation.result() for generation in generations] == [undisturbed] * 2
    for verdict, alone in zip(verdicts, expected * 4, strict=True):
        assert_same_scores(verdict, alone)


def test_an_interrupt_leaves_the_detector_usable(tokenizer):
    model = tiny_model()
    expected = EPGSDetector(model, tokenizer).check(*JAWS)
    interrupts = [KeyboardInterrupt()]

    class InterruptedOnce(torch.nn.SiLU):
        def forward(self, inputs):
            if interrupts:
                raise interrupts.pop()
            return super().forward(inputs)

    model.model.layers[1].mlp.act_fn = InterruptedOnce()
    detector = EPGSDetector(model, tokenizer)
    with pytest.raises(KeyboardInterrupt):
        detector.check(*JAWS)
    assert detector.check(*JAWS) == expected
