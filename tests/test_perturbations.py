import pytest

from epgs_guard import EPGSDetector, perturbations
from epgs_guard.perturbations import EmbeddingNoise, Paraphrase, TextPrefix, Variant
from tests.support import JAWS, PLAINLY_WRONG, tiny_model


@pytest.fixture
def epgs(tokenizer):
    model = tiny_model()
    return lambda given: EPGSDetector(model, tokenizer, perturbation=given).check(*JAWS).epgs


@pytest.mark.parametrize("name", perturbations.NAMED)
def test_each_turns_the_gradient_and_yields_a_verdict(smol, detector, name):
    verdict = EPGSDetector(*smol, perturbation=name).check(*PLAINLY_WRONG)
    assert verdict.signals.cosine < 0.9999
    assert verdict.signals.nll == pytest.approx(
        detector.check(*PLAINLY_WRONG).signals.nll, rel=1e-3
    )
    assert verdict.flagged


def test_more_noise_turns_it_further(epgs):
    assert epgs(EmbeddingNoise(sigma=0.001)) < epgs(EmbeddingNoise(sigma=0.1)) / 100


def test_relative_noise_scales_with_the_embeddings(epgs):
    # The tiny model's embeddings have an RMS near 0.2.
    relative = epgs(EmbeddingNoise(sigma=0.01, relative=True))
    assert relative == pytest.approx(epgs(EmbeddingNoise(sigma=0.002)), rel=0.3)


def test_an_end_longer_than_the_prompt_is_the_whole_prompt(epgs):
    whole = epgs(EmbeddingNoise())
    assert epgs(EmbeddingNoise(last_tokens=999)) == whole != epgs(EmbeddingNoise(last_tokens=2))


def test_draws_combine_by_minimum(epgs):
    single = [epgs(EmbeddingNoise(seed=seed)) for seed in range(3)]
    assert len(set(single)) == 3
    assert epgs(EmbeddingNoise(draws=3)) == pytest.approx(min(single), rel=1e-4)


def test_paraphrase_rewords_the_question_alone():
    paraphrase = Paraphrase(complete=lambda _: ' "Who is its author?"\nText:')
    assert paraphrase.variants("A passage.\nQuestion: Who wrote it?\nAnswer:") == [
        Variant("A passage.\nQuestion: Who is its author?\nAnswer:")
    ]


@pytest.mark.parametrize("reply", ["", '"Who directed Jaws?"'])
def test_a_failed_paraphrase_still_perturbs(epgs, reply):
    assert epgs(Paraphrase(complete=lambda _: reply)) > 0.01


def test_a_users_own_perturbation(epgs):
    class Polite:
        def variants(self, prompt):
            return [Variant(f"Please: {prompt}")]

    assert epgs(Polite()) == epgs(TextPrefix(text="Please:"))
