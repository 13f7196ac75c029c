"""What a calibration's guarantee is bound to, and what it is not."""

import copy
import json

import pytest
import torch
from peft import LoraConfig, get_peft_model
from tokenizers.normalizers import Lowercase
from transformers import AutoModelForCausalLM

from epgs_guard import Calibration, CalibrationError, EPGSDetector
from epgs_guard.digests import digest
from epgs_guard.signals.conditions import MEASUREMENT_VERSION
from tests import templates
from tests.support import JAWS, PAIRS, run_command, tiny_model
from tests.test_any_model import QUANTISATIONS, quantised
from tests.test_calibrate import VERSION_1, good_examples

MESSAGES = [{"role": "user", "content": JAWS[0]}]


def calibrated(model, tokenizer, score=None, **options):
    detector = EPGSDetector(model, tokenizer, **options)
    return detector.calibrate(good_examples(25), score=score, name="ours", progress=False)


def cause(model, tokenizer, calibration, prompt=JAWS[0], **options):
    """Why the guarantee is lost, if it is. The verdict keeps the calibration either way."""
    detector = EPGSDetector(model, tokenizer, calibration=calibration, **options)
    info = detector.check(prompt, JAWS[1]).calibration
    assert (info.name, info.threshold) == (calibration.info.name, calibration.info.threshold)
    assert info.guaranteed == (info.guarantee_lost is None)
    return info.guarantee_lost


@pytest.fixture(scope="module")
def made(tokenizer, tmp_path_factory):
    path = tmp_path_factory.mktemp("guarantee") / "made.json"
    calibrated(tiny_model(), tokenizer).save(path)
    return Calibration.load(path)


def test_another_chat_template_or_tokenizer(made, tokenizer):
    assert cause(tiny_model(), tokenizer, made) is None
    other = copy.deepcopy(tokenizer)
    detector = EPGSDetector(tiny_model(), other, calibration=made)
    other.chat_template = (templates.FOLDER / "qwen2_5.jinja").read_text()
    assert "another chat template" in detector.check(*JAWS).calibration.guarantee_lost
    other.backend_tokenizer.normalizer = Lowercase()
    assert "another tokenizer" in cause(tiny_model(), other, made)


def test_chat_counts_by_what_it_does_to_the_prompt(made, tokenizer):
    assert "chat=False" in cause(tiny_model(), tokenizer, made, chat=False)
    assert cause(tiny_model(), tokenizer, made, MESSAGES, chat=False) is None
    detector = EPGSDetector(tiny_model(), tokenizer, calibration=made)
    assert not detector.check(*JAWS, chat=False).calibration.guaranteed
    raw = calibrated(tiny_model(), tokenizer, chat=False)
    assert cause(tiny_model(), tokenizer, raw, chat=False) is None
    assert "chat=False" in cause(tiny_model(), tokenizer, raw)


def test_another_way_of_measuring(made, tokenizer, monkeypatch):
    monkeypatch.setattr(
        "epgs_guard.signals.conditions.MEASUREMENT_VERSION", MEASUREMENT_VERSION + 1
    )
    assert "measured answers in another way" in cause(tiny_model(), tokenizer, made)


def test_the_version_rises_with_the_way_of_measuring(smol):
    """If these risks change, raise MEASUREMENT_VERSION and add its own. The heads are frozen."""
    detector = EPGSDetector(*smol, thorough=True, calibration=VERSION_1)
    pairs = [*PAIRS, ("Explain tides.", "Hi! The Moon pulls the sea. It is 90 km away.")]
    by_version = {2: [0.85603, 0.47103, 0.36001, 0.99611, 0.48652]}
    risks = [detector.check(*pair).risk for pair in pairs]
    assert risks == pytest.approx(by_version[MEASUREMENT_VERSION], rel=1e-3)


def test_the_perturbation_binds_only_the_papers_score(made, tokenizer, smol):
    assert cause(tiny_model(), tokenizer, made, perturbation="dropout") is None
    assert EPGSDetector(*smol, perturbation="noise").calibration.info.source == "shipped"
    on_epgs = calibrated(tiny_model(), tokenizer, "epgs")
    with pytest.raises(CalibrationError, match="perturbation"):
        cause(tiny_model(), tokenizer, on_epgs, perturbation="dropout")


DTYPES = (torch.float32, torch.bfloat16, torch.float16)


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_float32_checkpoint_fits_in_any_dtype(tokenizer, dtype):
    calibration = calibrated(tiny_model().to(dtype), tokenizer)
    for other in DTYPES:
        assert cause(tiny_model().to(other), tokenizer, calibration) is None
    tuned = tiny_model()
    tuned.model.layers[1].self_attn.v_proj.weight.data *= 1.02
    with pytest.raises(CalibrationError, match="another model"):
        cause(tuned, tokenizer, calibration)


@pytest.mark.filterwarnings("ignore:Merge lora module")
@pytest.mark.parametrize("kind", QUANTISATIONS)
def test_an_adapter_merged_into_quantised_weights(tokenizer, tmp_path, kind):
    model, _ = quantised(tmp_path, kind)
    calibration = calibrated(model, tokenizer)
    used = AutoModelForCausalLM.from_pretrained(
        tmp_path, quantization_config=model.config.quantization_config, dtype=torch.float32
    )
    with torch.no_grad():
        used(torch.tensor([[5, 6]]))  # On some CPUs this repacks the weights.
    assert cause(used, tokenizer, calibration) is None
    merged = get_peft_model(model, LoraConfig(init_lora_weights=False)).merge_and_unload()
    assert "quantised weights have changed" in cause(merged, tokenizer, calibration)


def test_format_1_gives_verdicts_without_its_guarantee(smol, tmp_path):
    old = Calibration.load(VERSION_1)
    assert "format 1" in cause(*smol, old, thorough=True)
    old.save(tmp_path / "again.json")
    assert "format 1" in cause(*smol, Calibration.load(tmp_path / "again.json"), thorough=True)
    detector = EPGSDetector(*smol, thorough=True, calibration=old)
    assert detector.calibrate(good_examples(25), progress=False).heads == old.heads
    assert detector.check(*JAWS).calibration.guaranteed


def test_format_1_from_bfloat16_fits_the_float32_checkpoint(tokenizer, model_folder, tmp_path):
    content = json.loads(VERSION_1.read_text())
    del content["checksum"]
    weights = EPGSDetector(tiny_model().bfloat16(), tokenizer)._measurer.engine.weights()
    content["binding"]["model_fingerprint"] = weights.fingerprint
    for head in content["heads"].values():
        head["probes"] = {}
    (path := tmp_path / "old.json").write_text(json.dumps(content | {"checksum": digest(content)}))
    options = ["--model", model_folder, "--dtype", "float32", "--thorough", "--calibration", path]
    assert "not guaranteed here" in run_command("check", *JAWS, *options).stdout
