"""The tuned path against plain autograd, and plain autograd against the paper's formula."""

import numpy as np
import pytest
import torch
from peft import LoraConfig, get_peft_model

from benchmarks.timing import peak_bytes
from epgs_guard import EPGSDetector
from epgs_guard.engine.engine import Engine
from epgs_guard.engine.readings import Contrast
from epgs_guard.engine.tuned import ARCHITECTURES
from epgs_guard.maskers import NERMasker
from epgs_guard.perturbations import Dropout, EmbeddingNoise, Paraphrase
from tests.support import JAWS, NO_GROUPED_HEADS, PAIRS, assert_same_scores, tiny_model

LOCATIONS = ["last_block", "middle_block", "final_norm", "lm_head"]
SLIDING = {"sliding_window": 6, "use_sliding_window": True, "max_window_layers": 1}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2}
OVERRIDES = {
    "cohere": {"use_qk_norm": True},
    "gemma2": {"sliding_window": 6, "attn_logit_softcapping": 0.5},
    "gemma3": {"sliding_window": 6},
    "gemma3_text": {"sliding_window": 6},
    "gpt2": NO_GROUPED_HEADS,
    "gpt_neox": NO_GROUPED_HEADS,
    "granite": {"attention_multiplier": 0.1, "embedding_multiplier": 3.0, "logits_scaling": 2.0},
    "mistral": {"sliding_window": 6},
    "mixtral": {"sliding_window": 6},
    "olmoe": EXPERTS | {"clip_qkv": 1.0},
    "phi3": {"sliding_window": 6},
    "qwen2": SLIDING,
    "qwen3": SLIDING,
    "qwen3_moe": SLIDING | EXPERTS | {"moe_intermediate_size": 16},
    "starcoder2": {"sliding_window": 6},
    "smollm3": {"no_rope_layer_interval": 2},
}


def assert_paths_agree(model, tokenizer, pairs=PAIRS, **options):
    tuned = EPGSDetector(model, tokenizer, **options)
    plain = EPGSDetector(model, tokenizer, engine="plain", **options)
    assert (tuned.engine_path, plain.engine_path) == ("tuned", "plain")
    for verdict, pair in zip(tuned.check_batch(*zip(*pairs, strict=True)), pairs, strict=True):
        assert verdict.error is None
        assert_same_scores(verdict, plain.check(*pair))


def contrasts_agree(model):
    """Every number that is read of an answer with sources, whichever path reads it."""
    lead = tuple(range(10, 310))
    answers = [tuple(range(400, 400 + length)) for length in (1, 70)]
    contrasts = [
        Contrast((*lead, *answer), (*lead[:3], *answer), len(answer), (3, 100, 296, 299))
        for answer in answers
    ]
    tuned, plain = (Engine(model, "last_block", is_tuned, 2**30) for is_tuned in (True, False))
    for fast, oracle in zip(
        tuned.contrast(contrasts)[1], plain.contrast(contrasts)[1], strict=True
    ):
        assert oracle.attention.shape[1] > 0
        for own, expected in zip(fast, oracle, strict=True):
            np.testing.assert_allclose(own, expected, rtol=2e-3, atol=2e-4)


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("architecture", sorted(ARCHITECTURES))
def test_every_architecture_reads_sources_alike_on_both_paths(architecture, attention):
    contrasts_agree(tiny_model(architecture, attention, **OVERRIDES.get(architecture, {})))


def test_withheld_epgs_and_attention_are_what_the_model_itself_gives():
    model = tiny_model(attention="eager", tie_word_embeddings=False)
    contrast = Contrast((5, 6, 7, 8, 9, 20, 21), (5, 9, 20, 21), scored=2, edges=(1, 3, 4))
    (found,) = Engine(model, "last_block", True, 0).contrast([contrast])[1]

    def gradient(ids):
        logits = model(torch.tensor([ids])).logits[0, -2]
        return torch.autograd.grad(-logits.log_softmax(0)[21], model.lm_head.weight)[0].flatten()

    gradients = gradient(contrast.ids), gradient(contrast.ids_without)
    cosine = float(torch.cosine_similarity(*gradients, dim=0))
    assert found.error_cosine[1] * found.state_cosine[1] == pytest.approx(cosine, rel=1e-3)
    assert found.gradient_norm[1] == pytest.approx([float(g.norm()) for g in gradients], rel=1e-3)
    last = model(torch.tensor([contrast.ids]), output_attentions=True).attentions[-1].detach()
    on_source = last[0, :, -1, 1:4]
    expected = torch.cat([on_source.sum(1), on_source.amax(1)])
    np.testing.assert_allclose(found.attention[1, -len(expected) :], expected, rtol=1e-3)


@pytest.mark.parametrize("location", LOCATIONS)
@pytest.mark.parametrize("real_model", ["smol", "gpt2"])
def test_real_models_at_every_location(request, real_model, location):
    assert_paths_agree(*request.getfixturevalue(real_model), PAIRS[1:3], location=location)


@pytest.mark.parametrize(
    ("real_model", "location"),
    [
        ("smol", "model.layers.29.self_attn.k_proj"),
        ("smol", "model.layers.29.self_attn.q_proj"),
        ("smol", "model.layers.27.mlp"),
        ("gpt2", "transformer.h.0.attn"),
    ],
)
def test_modules_by_name(request, real_model, location):
    assert_paths_agree(*request.getfixturevalue(real_model), [JAWS], location=location)


@pytest.mark.parametrize(
    "perturbation",
    [
        "noise",
        "prefix",
        "dropout",
        EmbeddingNoise(sigma=0.5, relative=True, last_tokens=3, draws=3),
        Paraphrase(complete=lambda _: "Tell me who it was"),
    ],
    ids=lambda perturbation: str(perturbation)[:20],
)
def test_every_perturbation(smol, perturbation):
    assert_paths_agree(*smol, [JAWS], perturbation=perturbation)


def test_the_second_look(smol):
    assert_paths_agree(*smol, PAIRS[2:], thorough=True)


@pytest.mark.parametrize(
    ("location", "attention"),
    [("last_block", "sdpa"), ("last_block", "eager"), ("middle_block", "sdpa")],
)
@pytest.mark.parametrize("architecture", sorted(ARCHITECTURES))
def test_every_tuned_architecture(tokenizer, architecture, location, attention):
    model = tiny_model(architecture, attention, **OVERRIDES.get(architecture, {}))
    assert_paths_agree(model, tokenizer, location=location)


@pytest.mark.parametrize("location", ["last_block", "middle_block"])
@pytest.mark.parametrize("perturbation", ["noise", Dropout(draws=2)], ids=["noise", "dropout"])
def test_prompts_longer_than_one_pass(tokenizer, perturbation, location):
    passage = " ".join(f"Fact {number} is here." for number in range(160))
    pairs = [(f"{passage} {prompt}", answer) for prompt, answer in PAIRS[:3]]
    options = {"perturbation": perturbation, "location": location, "find_sources": False}
    assert_paths_agree(tiny_model(), tokenizer, pairs, **options)


@pytest.mark.parametrize("architecture", ["gemma3", "gpt2", "llama", "mistral"])
def test_completions_from_the_prefix_cache(tokenizer, architecture):
    model = tiny_model(architecture, **OVERRIDES.get(architecture, {}))
    tuned, plain = (
        EPGSDetector(model, tokenizer, engine=e)._measurer.engine for e in ("tuned", "plain")
    )
    for ids in (range(10, 30), [*range(10, 25), 7, 8]):
        assert tuned.continue_greedily(ids, 6, [2]) == plain.continue_greedily(ids, 6, [2])
    assert tuned.cache.size_bytes


def test_lora_adapters(tokenizer):
    model = get_peft_model(tiny_model(), LoraConfig(init_lora_weights=False, lora_dropout=0.5))
    assert_paths_agree(model, tokenizer)


@pytest.mark.parametrize(
    ("architecture", "overrides", "location"),
    [
        ("mixtral", {}, "model.layers.2.mlp.experts"),
        ("bloom", NO_GROUPED_HEADS, "final_norm"),
        ("llama", {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0}}, "last_block"),
        ("llama", {}, "model.embed_tokens"),
    ],
)
def test_the_plain_path_takes_over(tokenizer, architecture, overrides, location):
    model = tiny_model(architecture, "eager", **overrides)
    detector = EPGSDetector(model, tokenizer, location=location)
    assert detector.engine_path == "plain"
    assert detector.check(*JAWS).epgs > 0


def papers_formula(model, tokenizer, block, prompt, answer, masked):
    """The NLL and EPGS of `masked`, with which the answer begins."""
    start = len(tokenizer(prompt).input_ids)
    ids = tokenizer(prompt + answer, return_tensors="pt").input_ids
    entity = torch.arange(start, start + len(tokenizer(masked).input_ids))

    def loss_and_gradient(embeddings):
        logits = model(inputs_embeds=embeddings).logits[0, entity - 1]
        loss = torch.nn.functional.cross_entropy(logits, ids[0, entity], reduction="sum")
        parts = torch.autograd.grad(loss, list(block.parameters()))
        return loss.item(), torch.cat([part.flatten() for part in parts]).double()

    clean = model.get_input_embeddings()(ids).detach()
    noisy = clean.clone()
    for position in range(start):
        draw = np.random.default_rng([0, position]).standard_normal(clean.shape[2], np.float32)
        noisy[0, position] += 0.1 * torch.from_numpy(draw)
    (nll, gradient), (_, perturbed) = loss_and_gradient(clean), loss_and_gradient(noisy)
    epgs = gradient.norm() * (1 - torch.cosine_similarity(gradient, perturbed, dim=0))
    return nll, epgs.item()


def test_paper_setting_gives_the_papers_formula(gpt2):
    prompt, answer = "Question: Who directed Jaws?\nAnswer:", " Ridley Scott, in London"
    nll, epgs = papers_formula(*gpt2, gpt2[0].transformer.h[-1], prompt, answer, " Ridley Scott")
    verdict = EPGSDetector.paper(*gpt2).check(prompt, answer)
    assert [span.text for span in verdict.spans] == ["Ridley Scott"]
    assert verdict.epgs == pytest.approx(epgs, rel=1e-3)
    assert verdict.signals.nll == pytest.approx(nll, rel=1e-3)


LONG = ("Name some towns.", " ".join(f"Oslo {n} lies by Lima." for n in range(6)))


@pytest.mark.parametrize(
    "location", [*LOCATIONS, "model.layers.2.self_attn.k_proj", "model.layers.2.self_attn.q_proj"]
)
@pytest.mark.parametrize(
    ("architecture", "engine"),
    [("gemma2", "tuned"), ("gemma2", "plain"), ("mixtral", "tuned"), ("phi", "tuned")],
)
def test_logits_in_pieces_give_the_same_scores(
    tokenizer, monkeypatch, architecture, engine, location
):
    """Gemma 2 caps its logits, Mixtral has experts, and Phi's head has a bias."""
    capped = {"final_logit_softcapping": 2.0} if architecture == "gemma2" else {}
    model = tiny_model(architecture, **OVERRIDES.get(architecture, {}), **capped)
    detector = EPGSDetector(model, tokenizer, engine=engine, location=location)
    whole = [detector.check(*pair) for pair in (LONG, JAWS)]
    for rows, pair, expected in zip((7, 1), (LONG, JAWS), whole, strict=True):
        monkeypatch.setattr("epgs_guard.engine.likelihood.LOGITS_AT_ONCE", rows * 49152)
        assert_same_scores(detector.check(*pair), expected)


@pytest.mark.parametrize("engine", ["tuned", "plain"])
def test_4000_tokens_and_a_large_vocabulary_take_under_a_gigabyte(tokenizer, engine):
    model = tiny_model("gemma3_text", vocab_size=262_144, max_position_embeddings=8192)
    detector = EPGSDetector(model, tokenizer, engine=engine, masker="whole")
    verdicts = []
    peak = peak_bytes(lambda: verdicts.append(detector.check("Count.", "1234567890" * 400)))
    assert verdicts[0].signals.tokens == 4000
    assert peak < 1e9


def test_flash_attention_keeps_its_soft_cap(tokenizer):
    """Flash attention needs a GPU, but the tuned path never calls the kernel that is named."""
    eager, flash = (tiny_model("gemma2", "eager", **OVERRIDES["gemma2"]) for _ in range(2))
    flash.config._attn_implementation_internal = "flash_attention_2"
    expected = EPGSDetector(eager, tokenizer, engine="plain").check(*JAWS)
    assert_same_scores(EPGSDetector(flash, tokenizer).check(*JAWS), expected)


@pytest.mark.parametrize(
    "masker", ["whole", NERMasker(first_only=True)], ids=["whole", "no entity"]
)
def test_the_space_before_a_number_is_one_of_the_papers_tokens(smol, masker):
    prompt, answer = "Question: When was NATO founded?\nAnswer:", " 1949"
    verdict = EPGSDetector.paper(*smol, masker=masker).check(prompt, answer)
    nll, epgs = papers_formula(*smol, smol[0].model.layers[-1], prompt, answer, answer)
    assert (verdict.signals.tokens, [span.text for span in verdict.spans]) == (5, ["1949"])
    assert (verdict.signals.nll, verdict.epgs) == pytest.approx((nll, epgs), rel=1e-3)
