import pytest
import torch
from transformers import AutoModelForSeq2SeqLM, T5Config

from epgs_guard import (
    CheckError,
    EmptyAnswerError,
    EPGSDetector,
    InputError,
    InputTooLongError,
    InputTypeError,
    ModelError,
    SettingsError,
    Verdict,
)
from epgs_guard.maskers import WholeMasker
from epgs_guard.perturbations import EmbeddingNoise
from tests.support import JAWS, SMOL, assert_same_scores, texts, tiny_model

IMAGE = [{"role": "user", "content": [{"type": "image_url", "image_url": "cat.png"}]}]
BAD_ITEMS = {
    "empty": ("Who?", "", EmptyAnswerError, "empty"),
    "blank": ("Who?", "  \n", EmptyAnswerError, "empty"),
    "end tokens": ("Who?", "<|im_end|> <|endoftext|>", EmptyAnswerError, "end tokens"),
    "no answer": ("Who?", None, InputTypeError, "must be a string, not NoneType"),
    "bytes": (b"Who?", "Ann", InputTypeError, "string or a list of chat messages"),
    "strings": (["Who?"], "Ann", InputTypeError, "check_batch"),
    "no content": ([{"role": "user"}], "Ann", InputTypeError, "Message 0"),
    "image": (IMAGE, "A cat", InputTypeError, "not text"),
    "no prompt": (" ", "Ann", InputError, "prompt is empty"),
    "no messages": ([], "Ann", InputError, "no message"),
    "surrogate": ("Who?", "An\ud800n", InputError, "surrogate"),
    "long prompt": ("word " * 3000, "Ann", InputTooLongError, "window is 2,048 tokens"),
    "long answer": ("Who?", "word " * 3000, InputTooLongError, "Nothing was cut"),
    "huge": ("word " * 10**6, "Ann", InputTooLongError, "characters"),
}


@pytest.mark.parametrize("case", BAD_ITEMS)
def test_check_raises(tiny_detector, case):
    prompt, answer, error, message = BAD_ITEMS[case]
    with pytest.raises(error, match=message):
        tiny_detector.check(prompt, answer)


@pytest.mark.parametrize(("on_error", "flagged"), [("flag", True), ("pass", False)])
def test_bad_items_do_not_sink_a_batch(tokenizer, on_error, flagged):
    detector = EPGSDetector(tiny_model(), tokenizer, on_error=on_error)
    prompts, answers, errors, _ = zip(*BAD_ITEMS.values(), strict=True)
    *failed, last = detector.check_batch([*prompts, JAWS[0]], [*answers, JAWS[1]])
    assert_same_scores(last, detector.check(*JAWS))
    for verdict, error in zip(failed, errors, strict=True):
        assert (verdict.kind, verdict.risk, verdict.flagged) == ("error", None, flagged)
        assert verdict.error.startswith(error.__name__)
        assert Verdict.model_validate_json(verdict.model_dump_json()) == verdict


@pytest.mark.parametrize("engine", ["tuned", "plain"])
def test_an_overflow_is_an_error_for_that_item_alone(tokenizer, engine):
    model = tiny_model()
    model.model.embed_tokens.weight.data[tokenizer(" Scott").input_ids] = torch.inf
    detector = EPGSDetector(model, tokenizer, engine=engine)
    broken, fine = detector.check_batch(["Is Scott in?", "Is Ann in?"], ["Yes", "Yes"])
    assert "overflowed" in broken.error
    assert_same_scores(fine, detector.check("Is Ann in?", "Yes"))
    with pytest.raises(CheckError, match="float32"):
        detector.check("Is Scott in?", "Yes")


def test_an_answer_that_fills_the_window_is_scored_to_its_end(tokenizer):
    answer = " It is." * 200 + " Oslo"
    window = len(tokenizer("Where?" + answer).input_ids)
    detector = EPGSDetector(tiny_model(max_position_embeddings=window), tokenizer, chat=False)
    assert texts(detector.check("Where?", answer)) == ["Oslo"]
    with pytest.raises(InputTooLongError):
        detector.check("Where?", answer + ".")


def test_batches_must_pair_up(tiny_detector):
    assert tiny_detector.check_batch([], []) == []
    with pytest.raises(InputError, match="2 prompts and 1 answers"):
        tiny_detector.check_batch(["Who?", "When?"], ["Ann"])
    with pytest.raises(InputTypeError, match="use check"):
        tiny_detector.check_batch("Who", "Ann")


def test_messages_need_a_chat_template(gpt2):
    with pytest.raises(InputError, match="no chat template"):
        EPGSDetector(*gpt2).check([{"role": "user", "content": "Who?"}], "Ann")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"maskr": "ner"}, "Did you mean 'masker'"),
        ({"masker": "claim"}, "Did you mean 'claims'"),
        ({"masker": 3}, r"spans\(prompt, answer\)"),
        ({"masker": WholeMasker}, "an instance"),
        ({"perturbation": "shake"}, "Choose from: end_noise, noise"),
        ({"location": "last"}, "last_block"),
        ({"location": "model.layers.0.mlp.act_fn"}, "no weights"),
        ({"engine": "fast"}, "'tuned' or 'plain'"),
        ({"cache_bytes": -1}, "cache_bytes"),
        ({"chat": "no"}, "chat"),
    ],
    ids=str,
)
def test_bad_options_fail_when_the_detector_is_built(tokenizer, options, message):
    with pytest.raises(SettingsError, match=message):
        EPGSDetector(tiny_model(), tokenizer, **options)


@pytest.mark.parametrize("options", [{"sigma": 0}, {"sigma": float("inf")}, {"drawz": 2}], ids=str)
def test_bad_noise(options):
    with pytest.raises(SettingsError, match=next(iter(options))):
        EmbeddingNoise(**options)


@pytest.mark.parametrize(
    "options", [{"dtype": "int3"}, {"device": "gpu"}, {"masker": "x"}], ids=str
)
def test_bad_options_fail_before_loading(tmp_path, options):
    with pytest.raises(SettingsError, match=next(iter(options))):
        EPGSDetector.from_pretrained(tmp_path / "missing", **options)


def test_unusable_models(tokenizer, tmp_path):
    with pytest.raises(ModelError, match="Could not load"):
        EPGSDetector.from_pretrained(tmp_path)
    with pytest.raises(ModelError, match="from_pretrained"):
        EPGSDetector(SMOL, tokenizer)
    with pytest.raises(ModelError, match="AutoTokenizer"):
        EPGSDetector(tiny_model(), None)
    t5 = AutoModelForSeq2SeqLM.from_config(T5Config(d_model=8, d_ff=8, num_layers=1, vocab_size=9))
    with pytest.raises(ModelError, match="decoder-only"):
        EPGSDetector(t5, tokenizer)
