"""Unknown architectures, half precision, quantisation, adapters and compilation."""

import copy

import pytest
import torch
from bitsandbytes.functional import dequantize_4bit
from bitsandbytes.nn import Linear4bit, Linear8bitLt
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, BitsAndBytesConfig

from epgs_guard import EPGSDetector, ModelError
from epgs_guard.engine.engine import Engine
from epgs_guard.engine.readings import Contrast
from tests.support import (
    HARBOR,
    JAWS,
    NO_GROUPED_HEADS,
    PAIRS,
    assert_same_scores,
    scripted,
    tiny_model,
)

UNKNOWN = {
    "bloom": NO_GROUPED_HEADS,
    "falcon": NO_GROUPED_HEADS,
    "gemma3n_text": {
        "vocab_size_per_layer_input": 49152,
        "hidden_size_per_layer_input": 8,
        "num_kv_shared_layers": 0,
        "activation_sparsity_pattern": [0.0] * 3,
    },
    "gemma4_text": {"vocab_size_per_layer_input": 49152, "hidden_size_per_layer_input": 8},
    "gpt_oss": {"num_local_experts": 4, "sliding_window": 6},
    "mamba": {},
    "opt": {"ffn_dim": 48, "word_embed_proj_dim": 16},
    "qwen3_5_text": {"num_hidden_layers": 4, "linear_key_head_dim": 8, "linear_value_head_dim": 8},
}
QUANTISATIONS = {
    "nf4": {"load_in_4bit": True, "bnb_4bit_quant_type": "nf4", "bnb_4bit_use_double_quant": True},
    "int8": {"load_in_8bit": True},
}
# bitsandbytes works on blocks of 64 weights.
WIDE = {"hidden_size": 64, "intermediate_size": 128, "head_dim": 16, "initializer_range": 0.05}


@pytest.mark.parametrize("architecture", UNKNOWN)
def test_an_unknown_architecture_reads_sources_as_its_own_forward_pass_does(
    tokenizer, architecture
):
    model = tiny_model(architecture, "eager", **UNKNOWN[architecture])
    ids = tuple(range(10, 30))
    (found,) = Engine(model, "last_block", True, 0).contrast([Contrast(ids, ids[12:], 4, (0, 12))])[
        1
    ]
    logits = model(torch.tensor([ids]), use_cache=False).logits[0, -5:-1]
    nll = torch.nn.functional.cross_entropy(logits, torch.tensor(ids[-4:]), reduction="none")
    assert found.nll[:, 0] == pytest.approx(nll.tolist(), rel=1e-3)
    assert bool(found.attention.size) == (architecture not in ("bloom", "falcon", "mamba"))
    detector = EPGSDetector(model, tokenizer, verifier=None)
    assert detector.check("What does it cost?", "It costs $24.", sources=[HARBOR]).risk is not None


@pytest.mark.parametrize("architecture", UNKNOWN)
def test_an_unknown_architecture_gives_what_its_own_backward_pass_gives(tokenizer, architecture):
    model = tiny_model(architecture, "eager", **UNKNOWN[architecture])
    prompt, answer = "Question: Who directed Jaws?\nAnswer:", " Ridley Scott and Ann"
    ids, start = (
        torch.tensor(tokenizer(prompt + answer).input_ids),
        len(tokenizer(prompt).input_ids),
    )
    logits = model(ids[None], use_cache=False).logits[0, start - 1 : -1]
    loss = torch.nn.functional.cross_entropy(logits, ids[start:], reduction="sum")
    decoder = model.get_decoder()
    weights = list((decoder.h if hasattr(decoder, "h") else decoder.layers)[-1].parameters())
    parts = torch.autograd.grad(loss, weights, materialize_grads=True)

    detector = EPGSDetector(model, tokenizer, chat=False, masker="whole")
    verdict = detector.check(prompt, answer)
    assert detector.engine_path == "plain"
    assert verdict.signals.nll == pytest.approx(loss.item(), rel=1e-4)
    norm = torch.cat([part.flatten() for part in parts]).double().norm()
    assert verdict.signals.gradient_norm == pytest.approx(norm.item(), rel=1e-3)
    assert verdict.epgs > 0


@pytest.mark.parametrize("architecture", ["bart", "bert"])
def test_half_an_encoder_decoder_and_an_encoder_are_refused(tokenizer, tmp_path, architecture):
    model = tiny_model(architecture, encoder_layers=1, decoder_layers=1, **NO_GROUPED_HEADS)
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    if architecture == "bart":
        model.config.update({"architectures": ["BartForConditionalGeneration"]})
        model.config.save_pretrained(tmp_path)
    with pytest.raises(ModelError, match="not a decoder-only"):
        EPGSDetector.from_pretrained(tmp_path)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("engine", ["tuned", "plain"])
def test_half_precision_in_a_batch_of_mixed_lengths(tokenizer, dtype, engine):
    exact = EPGSDetector(tiny_model().to(dtype).float(), tokenizer)
    detector = EPGSDetector(tiny_model().to(dtype), tokenizer, engine=engine)
    for verdict, pair in zip(detector.check_batch(*zip(*PAIRS, strict=True)), PAIRS, strict=True):
        expected = exact.check(*pair)
        assert verdict.risk == pytest.approx(expected.risk, abs=0.02)
        assert verdict.signals.gradient_norm == pytest.approx(
            expected.signals.gradient_norm, rel=0.1
        )


def test_a_sure_answers_gradient_survives_float16(tokenizer):
    model = tiny_model("phi")
    model.lm_head.bias.data[tokenizer(" Oslo").input_ids] = 31
    exact, half = (
        EPGSDetector(model.half().to(dtype), tokenizer, chat=False).check("In", " Oslo").signals
        for dtype in (torch.float32, torch.float16)
    )
    assert exact.nll < 1e-7
    assert half.gradient_norm == pytest.approx(exact.gradient_norm, rel=0.05, abs=0)


def quantised(folder, kind, architecture="llama", **overrides):
    """The model, and a float32 one that has the values of its quantised weights."""
    dense = tiny_model(architecture, **WIDE, **overrides)
    for name, weight in dense.named_parameters():
        if name.endswith("bias"):
            weight.data.normal_(0, 0.1)
    dense.save_pretrained(folder)
    settings = BitsAndBytesConfig(**QUANTISATIONS[kind])
    model = AutoModelForCausalLM.from_pretrained(
        folder, quantization_config=settings, device_map="auto", dtype=torch.float32
    )
    for name, layer in model.named_modules():
        if isinstance(layer, Linear4bit):
            values = dequantize_4bit(layer.weight.data, layer.weight.quant_state)
        elif isinstance(layer, Linear8bitLt):
            values = layer.weight.data * layer.weight.SCB[:, None] / 127
        else:
            continue
        dense.get_submodule(name).weight.data = values.float().cpu()
    return model, dense


@pytest.mark.parametrize("kind", QUANTISATIONS)
@pytest.mark.parametrize(
    ("architecture", "location", "path"),
    [
        ("qwen2", "last_block", "tuned"),
        ("llama", "model.layers.1.mlp.up_proj", "tuned"),
        ("mixtral", "last_block", "tuned"),
        ("stablelm", "last_block", "plain"),
    ],
)
def test_quantised_weights(tokenizer, tmp_path, kind, architecture, location, path):
    model, dense = quantised(tmp_path, kind, architecture)
    layers = [type(module) for module in model.modules()]
    detector = EPGSDetector(model, tokenizer, location=location)
    expected = EPGSDetector(dense, tokenizer, location=location, engine="plain").check(*JAWS)
    assert detector.engine_path == path
    # Above the location, 8-bit layers round their inputs as usual.
    tolerance = 0.1 if kind == "int8" and location != "last_block" else 1e-3
    verdict, _ = detector.check_batch(*zip(*PAIRS[::3], strict=True))
    assert_same_scores(verdict, expected, rel=tolerance)
    assert [type(module) for module in model.modules()] == layers


@pytest.mark.parametrize("kind", QUANTISATIONS)
def test_adapters_on_quantised_weights_and_generating_with_them(tokenizer, tmp_path, kind):
    model, dense = quantised(tmp_path, kind)
    model, dense = (get_peft_model(m, LoraConfig(init_lora_weights=False)) for m in (model, dense))
    adapters = {name: w for name, w in model.named_parameters() if "lora_" in name}
    dense.load_state_dict(adapters, strict=False)
    detector = EPGSDetector(model, tokenizer)
    assert_same_scores(detector.check(*JAWS), EPGSDetector(dense, tokenizer).check(*JAWS))
    verdict = detector.generate(JAWS[0], **scripted(tokenizer, JAWS[1]))
    detector.clear_cache()
    assert_same_scores(verdict, detector.check(*JAWS))


def test_4_bit_weights_that_were_repacked_for_a_kernel_without_backward(
    tokenizer, tmp_path, monkeypatch
):
    """The real kernel needs AVX-512, so one that computes the same stands in."""
    model, dense = quantised(tmp_path, "nf4")
    weights = {}
    for name, layer in model.named_modules():
        if isinstance(layer, Linear4bit):
            layer.weight.quant_state.packing_format_for_cpu = True
            weights[layer.weight.data_ptr()] = dense.get_submodule(name).weight
    kernel = torch.no_grad()(lambda inputs, weight, **_: inputs @ weights[weight.data_ptr()].T)
    monkeypatch.setattr("bitsandbytes.functional.gemv_4bit", kernel)
    detectors = (EPGSDetector(m, tokenizer, location="middle_block") for m in (model, dense))
    assert_same_scores(*(detector.check(*JAWS) for detector in detectors))


@pytest.mark.parametrize("options", [{"use_dora": True}, {"modules_to_save": ["lm_head"]}], ids=str)
def test_other_adapters_give_the_merged_models_likelihoods(tokenizer, options):
    model = get_peft_model(tiny_model(), LoraConfig(init_lora_weights=False, **options))
    merged = EPGSDetector(copy.deepcopy(model).merge_and_unload(), tokenizer).check(*JAWS)
    verdict = EPGSDetector(model, tokenizer).check(*JAWS)
    assert verdict.signals.nll == pytest.approx(merged.signals.nll, rel=1e-4)


def compile_whole(model):
    return torch.compile(model)


def compile_in_place(model):
    model.compile()
    return model


def compile_forward(model):
    model.forward = torch.compile(model.forward)
    return model


def compile_blocks(model):
    for index, block in enumerate(model.model.layers):
        model.model.layers[index] = torch.compile(block)
    return model


@pytest.mark.parametrize("how", [compile_whole, compile_in_place, compile_forward, compile_blocks])
def test_compiled_models(tokenizer, tiny_detector, how):
    detector = EPGSDetector(how(tiny_model()), tokenizer)
    assert_same_scores(detector.check(*JAWS), tiny_detector.check(*JAWS))
    fingerprints = (d._measurer.engine.weights() for d in (detector, tiny_detector))
    assert len(set(fingerprints)) == 1


def test_a_configuration_that_asks_for_extra_outputs(tokenizer):
    model = tiny_model("mixtral", output_router_logits=True, output_hidden_states=True)
    model(torch.tensor([[5, 6]]))
    expected = EPGSDetector(tiny_model("mixtral"), tokenizer).check(*JAWS)
    assert EPGSDetector(model, tokenizer).check(*JAWS) == expected


@pytest.mark.parametrize(("scale", "dtype"), [(1, torch.float16), (1e5, torch.bfloat16)])
def test_float16_is_chosen_only_for_a_model_that_fits_it(
    tokenizer, tmp_path, monkeypatch, scale, dtype
):
    """Gemma 3's norms have large weights, and its states grow far beyond float16's range."""
    monkeypatch.setattr("epgs_guard.engine.loading.fastest_dtype", lambda _: torch.float16)
    model = tiny_model("gemma3_text")
    for block in model.model.layers:
        block.post_feedforward_layernorm.weight.data += scale / 3
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    detector = EPGSDetector.from_pretrained(tmp_path)
    assert (detector.model.dtype, detector.check(*JAWS).risk is None) == (dtype, False)
    assert EPGSDetector.from_pretrained(tmp_path, dtype="float16").model.dtype == torch.float16
