import pickle

import pytest
import torch
from transformers import AutoTokenizer, GenerationConfig

from epgs_guard import (
    EPGSDetector,
    Fallback,
    FlaggedAnswerError,
    InputTooLongError,
    Regenerate,
    SettingsError,
)
from tests.support import NO_GROUPED_HEADS, SMOL, assert_same_scores, scripted, texts, tiny_model

QUESTION = "What is the capital of France?"
RIGHT, WRONG, ALSO_WRONG = (
    f"The capital of France is {city}." for city in ("Paris", "Rome", "Oslo")
)


def plain_answers(model, prompts, **arguments):
    tokenizer = AutoTokenizer.from_pretrained(SMOL, padding_side="left")
    chats = [[{"role": "user", "content": prompt}] for prompt in prompts]
    inputs = tokenizer.apply_chat_template(
        chats, add_generation_prompt=True, padding=True, return_tensors="pt"
    )
    output = model.generate(**inputs, tokenizer=tokenizer, **arguments)
    return tokenizer.batch_decode(output[:, inputs.input_ids.shape[1] :], skip_special_tokens=True)


@pytest.mark.parametrize(
    "arguments",
    [
        {"max_new_tokens": 10},
        {"max_new_tokens": 10, "do_sample": True, "temperature": 0.8, "num_return_sequences": 2},
        {"max_new_tokens": 8, "num_beams": 2},
        {"max_new_tokens": 10, "stop_strings": ["France"]},
        {"generation_config": GenerationConfig(max_new_tokens=8, repetition_penalty=1.5)},
    ],
    ids=["greedy", "sampling", "beams", "stop strings", "config"],
)
def test_a_batch_gives_the_models_answers_and_checks_verdicts(detector, arguments):
    prompts = [QUESTION, "Who wrote the novel Emma, which came out in 1815?"]
    torch.manual_seed(1)
    expected = plain_answers(detector.model, prompts, **arguments)
    torch.manual_seed(1)
    verdicts = detector.generate(prompts, **arguments)
    assert [verdict.answer for verdict in verdicts] == expected
    for prompt, verdict in zip(prompts, verdicts[:: len(verdicts) // 2], strict=True):
        assert_same_scores(verdict, detector.check(prompt, verdict.answer))


@pytest.mark.parametrize(
    ("architecture", "overrides", "options"),
    [
        ("llama", {}, {"location": "middle_block", "perturbation": "prefix"}),
        ("llama", {}, {"engine": "plain"}),
        ("mistral", {"sliding_window": 6}, {}),
        ("gpt2", NO_GROUPED_HEADS, {"cache_bytes": 0}),
    ],
)
def test_other_models_and_settings(tokenizer, architecture, overrides, options):
    detector = EPGSDetector(tiny_model(architecture, **overrides), tokenizer, **options)
    answer = "Łódź 🇵🇱 is in Poland. Zoë lived there."
    verdict = detector.generate(QUESTION, **scripted(tokenizer, answer))
    expected = detector.check(QUESTION, answer)
    assert (verdict.answer, texts(verdict)) == (answer, texts(expected))
    assert_same_scores(verdict, expected)


def test_the_generations_own_states_are_reused(tiny_detector, tokenizer, trunk_tokens):
    prompt = "Some words of context. " * 100 + QUESTION
    tiny_detector.generate(prompt, **scripted(tokenizer, RIGHT))
    assert 0 < sum(trunk_tokens) < 30


def test_the_generated_ids_are_scored(detector, tokenizer):
    spelled_out = tokenizer.convert_tokens_to_ids(list("Paris"))
    verdict = detector.generate(QUESTION, **scripted(tokenizer, spelled_out))
    assert (verdict.answer, verdict.signals.tokens) == ("Paris", 5)


def test_an_edited_answer_is_scored_as_given(tiny_detector, tokenizer):
    tiny_detector.generate(QUESTION, **scripted(tokenizer, RIGHT))
    edited = tiny_detector.check(QUESTION, WRONG)
    assert texts(edited) == ["Rome"]
    assert_same_scores(edited, EPGSDetector(tiny_model(), tokenizer).check(QUESTION, WRONG))


def test_either_end_token_stops_and_neither_is_scored(detector, tokenizer):
    ends = [tokenizer.eos_token_id, *tokenizer(" is").input_ids]
    verdict = detector.generate(QUESTION, eos_token_id=ends, **scripted(tokenizer, "Paris is big"))
    assert_same_scores(verdict, detector.check(QUESTION, "Paris"))
    assert verdict.answer == "Paris"


def test_a_failed_check_keeps_the_answer(tokenizer):
    detector = EPGSDetector(tiny_model(max_position_embeddings=40), tokenizer)
    verdict = detector.generate(QUESTION, **scripted(tokenizer, RIGHT))
    assert (verdict.answer, verdict.kind, verdict.flagged) == (RIGHT, "error", True)
    assert detector.generate(QUESTION, **scripted(tokenizer, "")).kind == "error"
    with pytest.raises(InputTooLongError):
        detector.generate(QUESTION * 9)


def test_a_bad_prompt_does_not_sink_a_batch(tiny_detector, tokenizer):
    bad, good = tiny_detector.generate(["", QUESTION], **scripted(tokenizer, RIGHT))
    assert (bad.kind, good.answer) == ("error", RIGHT)
    assert tiny_detector.generate([]) == []


def test_raise(detector, tokenizer):
    arguments = {"on_flagged": "raise", **scripted(tokenizer, RIGHT, ALSO_WRONG)}
    assert detector.generate(QUESTION, **arguments).answer == RIGHT
    with pytest.raises(FlaggedAnswerError, match="flagged as transient") as caught:
        detector.generate(QUESTION, **arguments)
    assert pickle.loads(pickle.dumps(caught.value)).verdict.answer == ALSO_WRONG


def test_fallback(detector, tokenizer):
    arguments = {"on_flagged": Fallback(text="Pass."), **scripted(tokenizer, RIGHT, ALSO_WRONG)}
    assert detector.generate(QUESTION, **arguments).answer == RIGHT
    verdict = detector.generate(QUESTION, **arguments)
    assert (verdict.answer, verdict.flagged, verdict.spans) == ("Pass.", True, ())
    assert (verdict.withheld.answer, texts(verdict.withheld)) == (ALSO_WRONG, ["Oslo"])


def test_regenerate_stops_at_an_answer_that_passes(detector, tokenizer):
    arguments = scripted(tokenizer, ALSO_WRONG, RIGHT, WRONG)
    verdict = detector.generate(QUESTION, on_flagged="regenerate", **arguments)
    assert (verdict.answer, verdict.attempts, verdict.flagged) == (RIGHT, 2, False)


def test_regenerate_keeps_the_safest(detector, tokenizer):
    arguments = scripted(tokenizer, ALSO_WRONG, WRONG, "", RIGHT)
    verdict = detector.generate(QUESTION, on_flagged=Regenerate(times=2), **arguments)
    safest = min((ALSO_WRONG, WRONG), key=lambda answer: detector.check(QUESTION, answer).risk)
    assert (verdict.answer, verdict.attempts, verdict.flagged) == (safest, 3, True)


@pytest.mark.parametrize(
    "arguments", [{"max_new_tokens": 4}, {"generation_config": GenerationConfig(max_new_tokens=4)}]
)
def test_regenerate_samples_after_a_greedy_answer(tokenizer, arguments):
    answers = []

    class Noting:
        def spans(self, prompt, answer):
            answers.append(answer)
            return []

    detector = EPGSDetector(tiny_model(), tokenizer, masker=Noting())
    detector.generate(QUESTION, on_flagged="regenerate", **arguments)
    assert len(set(answers)) == 3


def test_a_chosen_answer_claims_no_guarantee(detector):
    verdict = detector.check(QUESTION, WRONG)
    calibration = verdict.calibration.model_copy(update={"guaranteed": True})
    verdict = verdict.model_copy(update={"calibration": calibration})
    assert Regenerate().settle([verdict]).calibration.guaranteed
    assert not Regenerate().settle([verdict, verdict]).calibration.guaranteed


@pytest.mark.parametrize(
    ("prompt", "arguments", "message"),
    [
        (QUESTION, {"max_new_tokenz": 3}, "max_new_tokenz"),
        (QUESTION, {"input_ids": [[1]]}, "as text or messages"),
        (QUESTION, {"on_flagged": "rase"}, "Did you mean 'raise'"),
        ([QUESTION], {"on_flagged": "raise"}, "lose the other answers"),
    ],
)
def test_bad_arguments(tiny_detector, prompt, arguments, message):
    with pytest.raises(SettingsError, match=message):
        tiny_detector.generate(prompt, **arguments)


@pytest.mark.parametrize(
    "greedy",
    [{"temperature": 0}, {"temperature": 0.0, "top_p": 0, "top_k": -1}, {"temperature": 2}],
    ids=str,
)
def test_regenerate_after_arguments_that_sampling_would_refuse(tiny_detector, greedy):
    options = {"do_sample": False, "max_new_tokens": 4, **greedy}
    torch.manual_seed(0)
    verdict = tiny_detector.generate(QUESTION, on_flagged="regenerate", **options)
    assert verdict.attempts == 3
