import pytest
import torch
from hypothesis import settings
from transformers import AutoModelForCausalLM, AutoTokenizer

from epgs_guard import EPGSDetector
from epgs_guard.engine.trunk import compute_runs
from tests.support import GPT2, SMOL, tiny_model

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60)
settings.load_profile("seeded")


def load(name):
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    return model, AutoTokenizer.from_pretrained(name)


@pytest.fixture(scope="session")
def smol():
    return load(SMOL)


@pytest.fixture(scope="session")
def gpt2():
    return load(GPT2)


@pytest.fixture(scope="session")
def tokenizer(smol):
    return smol[1]


@pytest.fixture(scope="session")
def detector(smol):
    return EPGSDetector(*smol)


@pytest.fixture(scope="session")
def medium():
    return EPGSDetector.from_pretrained("HuggingFaceTB/SmolLM2-360M-Instruct", dtype="float32")


@pytest.fixture(scope="session")
def tiny_detector(tokenizer):
    return EPGSDetector(tiny_model(), tokenizer)


@pytest.fixture(scope="session")
def model_folder(tmp_path_factory, tiny_detector):
    folder = tmp_path_factory.mktemp("models") / "tiny"
    tiny_detector.model.save_pretrained(folder)
    tiny_detector.tokenizer.save_pretrained(folder)
    return str(folder)


@pytest.fixture
def trunk_tokens(monkeypatch):
    """Counts the tokens that checks send through the model's lower blocks."""
    counts = []

    def counting(anatomy, block, new_runs):
        counts.append(sum(len(new.positions) for new in new_runs))
        compute_runs(anatomy, block, new_runs)

    monkeypatch.setattr("epgs_guard.engine.tuned.compute_runs", counting)
    return counts
