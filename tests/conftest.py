import pytest
import torch
from hypothesis import settings
from transformers import AutoModelForCausalLM, AutoTokenizer

from epgs_guard import EPGSDetector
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
def tiny_detector(tokenizer):
    return EPGSDetector(tiny_model(), tokenizer)
