import sys

import pytest
import torch
from gliner import GLiNER, GLiNERConfig
from transformers import AutoTokenizer, BertConfig

from epgs_guard import CheckError, EPGSDetector, MissingExtraError, ModelError
from epgs_guard.maskers import GLiNERMasker, LLMMasker, NERMasker
from tests.support import JAWS, texts, tiny_model

FILLER = "It was a long and very dull day. " * 80


class Fixed:
    def __init__(self, spans):
        self.found = spans

    def spans(self, prompt, answer):
        return self.found


@pytest.fixture
def check_with(tokenizer):
    return lambda masker, *pair: EPGSDetector(tiny_model(), tokenizer, masker=masker).check(*pair)


def test_whole(check_with):
    assert texts(check_with("whole", "Who?", " It was Ann.\n")) == ["It was Ann."]


def test_ner(check_with):
    answer = "Ridley Scott made it in London."
    assert texts(check_with("ner", "Who?", answer)) == ["Ridley Scott", "London"]
    assert texts(check_with(NERMasker(first_only=True), "Who?", answer)) == ["Ridley Scott"]


def test_ner_reads_past_512_tokens(check_with):
    assert texts(check_with("ner", "Who?", FILLER + "Then Ridley Scott came.")) == ["Ridley Scott"]


@pytest.mark.parametrize("answer", ["1969", "photosynthesis", "3.5 kg"])
def test_without_entities_the_whole_answer_is_scored(check_with, answer):
    assert texts(check_with("ner", "What?", answer)) == [answer]


def test_gliner_reads_to_the_end(check_with, tmp_path):
    backbone = tmp_path / "backbone"
    tokenizer = AutoTokenizer.from_pretrained("dslim/bert-base-NER")
    tokenizer.save_pretrained(backbone)
    BertConfig(
        vocab_size=len(tokenizer),
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=16,
    ).save_pretrained(backbone)
    config = GLiNERConfig(model_name=str(backbone), hidden_size=16, max_width=2)
    GLiNER.from_config(config, backbone_from_pretrained=False).save_pretrained(tmp_path / "gliner")

    # At threshold 0 this random model tags every word that it is shown.
    masker = GLiNERMasker(model=str(tmp_path / "gliner"), threshold=0)
    tagged = "".join(texts(check_with(masker, "Who?", FILLER + "Then came Scott")))
    assert tagged.replace(" ", "") == (FILLER + "Then came Scott").replace(" ", "")


def test_a_missing_extra_names_its_command(check_with, monkeypatch):
    monkeypatch.setitem(sys.modules, "gliner", None)
    with pytest.raises(MissingExtraError, match=r'pip install ".\[gliner\]"'):
        check_with("gliner", *JAWS)


def test_heavy_maskers_load_on_first_use(tokenizer, tmp_path):
    detector = EPGSDetector(tiny_model(), tokenizer, masker=NERMasker(model=str(tmp_path)))
    with pytest.raises(ModelError, match="masker's model"):
        detector.check(*JAWS)


def test_llm_with_the_detectors_own_model(smol):
    verdict = EPGSDetector(*smol, masker="llm").check(
        "Who wrote Emma?", "Emma was written by Jane Austen."
    )
    assert texts(verdict) == ["Jane Austen"]


def test_llm_keeps_only_what_the_answer_holds(check_with):
    masker = LLMMasker(complete=lambda _: " ann; Paris\nBob")
    answer = "Ann met Anna, Bob and Ann. It rained."
    assert texts(check_with(masker, "Who?", answer)) == ["Ann", "Ann", "It rained."]


def test_a_users_own_masker(check_with):
    verdict = check_with(Fixed([(21, 30), (0, 5), (27, 33)]), *JAWS)
    assert texts(verdict) == ["Jaws", "Ridley Scott"]


@pytest.mark.parametrize("spans", [[(0, 999)], [(-1, 3)], [(4, 2)], ["Scott"], None])
def test_a_faulty_masker_is_named(check_with, spans):
    with pytest.raises(CheckError, match="masker"):
        check_with(Fixed(spans), *JAWS)


def test_a_tagger_runs_on_the_detectors_device(tokenizer, monkeypatch):
    devices = []

    def pipeline(task, name, device):
        devices.append(device)
        raise OSError("not needed")

    monkeypatch.setattr("transformers.pipeline", pipeline)
    monkeypatch.setattr("epgs_guard.engine.engine.Engine.device", torch.device("cpu", 1))
    detector = EPGSDetector(tiny_model(), tokenizer, masker=NERMasker(model="some/tagger"))
    detector.check_batch(["Who?"], ["Ann"])
    assert devices == ["cpu:1"]
