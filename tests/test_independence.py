"""Scores do not depend on batch, order, cache state or other threads."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from peft import LoraConfig, get_peft_model

from epgs_guard import EPGSDetector
from tests.support import JAWS, PAIRS, SMOL, assert_same_scores, texts, tiny_model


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


any_text = st.text(min_size=1, max_size=24).filter(str.strip)


@settings(max_examples=25)
@given(pairs=st.lists(st.tuples(any_text, any_text), min_size=2, max_size=4))
def test_any_text_scores_alike_in_a_batch_and_alone(cramped_and_uncached, pairs):
    cramped, uncached = cramped_and_uncached
    for verdict, pair in zip(check_together(cramped, pairs), pairs, strict=True):
        (alone,) = check_together(uncached, [pair])
        assert (verdict.error, texts(verdict)) == (alone.error, texts(alone))
        assert verdict.risk == pytest.approx(alone.risk, rel=1e-3)
        assert not (verdict.error or "").startswith("CheckError")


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
        lambda model: model.model.layers[0].mlp.up_proj.weight.data[7].mul_(2),
        lambda model: model.model.layers[0].mlp.up_proj.weight.data[:, 9].mul_(2),
        lambda model: setattr(model.model.layers[0].mlp, "act_fn", torch.nn.Tanh()),
        lambda model: model.to(torch.bfloat16),
    ],
    ids=["through data", "in place", "one row", "one column", "a module", "cast"],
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


def test_a_merged_or_added_adapter_is_followed(tokenizer):
    base = tiny_model()
    detector = EPGSDetector(base, tokenizer)
    seen = [detector.check(*JAWS)]
    model = get_peft_model(base, LoraConfig(init_lora_weights=False))
    for change in (
        lambda: None,
        lambda: model.add_adapter("other", LoraConfig(init_lora_weights=False)),
        lambda: model.set_adapter("other"),
        model.merge_and_unload,
    ):
        change()
        seen.append(detector.check(*JAWS))
        assert seen[-1] == EPGSDetector(base, tokenizer).check(*JAWS)
    assert len({round(verdict.signals.nll, 2) for verdict in seen}) == 3
