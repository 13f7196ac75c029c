"""The caller's model, tokenizer and process are left as they were."""

import logging

import pytest
import structlog
import torch
from transformers import AutoTokenizer

from epgs_guard import EPGSDetector, ModelError
from tests.support import JAWS, SMOL, assert_same_scores, tiny_model


def snapshot(model):
    return {
        "weights": [weight.sum().item() for weight in model.parameters()],
        "gradients": [(weight.requires_grad, weight.grad) for weight in model.parameters()],
        "modules": [
            (m.training, sorted(vars(m)), len(m._forward_hooks), len(m._forward_pre_hooks))
            for m in model.modules()
        ],
        "config": (model.config.to_dict(), model.config._attn_implementation),
        "generation": model.generation_config.to_dict(),
        "random": torch.get_rng_state().tolist(),
    }


@pytest.mark.parametrize("engine", ["tuned", "plain"])
@pytest.mark.parametrize(
    "options",
    [{}, {"perturbation": "dropout"}, {"perturbation": "paraphrase"}, {"masker": "ner"}],
    ids=str,
)
def test_nothing_changes(tokenizer, engine, options):
    model = tiny_model().train()
    model.generation_config.do_sample = True
    before = snapshot(model)
    EPGSDetector(model, tokenizer, engine=engine, **options).check(*JAWS)
    assert snapshot(model) == before


@pytest.mark.parametrize("engine", ["tuned", "plain"])
@pytest.mark.parametrize(
    "mode",
    [torch.inference_mode, torch.no_grad, lambda: torch.autocast("cpu")],
    ids=["inference_mode", "no_grad", "autocast"],
)
def test_the_callers_modes_do_not_matter(tokenizer, engine, mode):
    expected = EPGSDetector(tiny_model(), tokenizer, engine=engine).check(*JAWS)
    frozen_and_training = tiny_model(attention_dropout=0.5).requires_grad_(False).train()
    with mode():
        verdict = EPGSDetector(frozen_and_training, tokenizer, engine=engine).check(*JAWS)
    assert verdict == expected


def test_a_model_built_in_inference_mode_is_refused(tokenizer):
    with torch.inference_mode():
        model = tiny_model()
    with pytest.raises(ModelError, match="inference_mode"):
        EPGSDetector(model, tokenizer)


def test_the_tokenizers_own_settings_do_not_matter(smol, detector):
    tokenizer = AutoTokenizer.from_pretrained(SMOL, padding_side="left")
    tokenizer("Leaves state behind", truncation=True, padding="max_length", max_length=4)
    assert_same_scores(EPGSDetector(smol[0], tokenizer).check(*JAWS), detector.check(*JAWS))


def test_logs_hold_no_text_and_configure_nothing(tiny_detector, caplog, capsys):
    with caplog.at_level(logging.DEBUG, "epgs_guard"):
        tiny_detector.check_batch(["A secret?", "A secret?"], ["A secret.", ""])
    assert "item_not_checked" in caplog.text
    assert "secret" not in caplog.text
    assert capsys.readouterr().out == ""
    assert not structlog.is_configured()
