import asyncio
import threading

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoTokenizer

from epgs_guard import EPGSDetector, Fallback, FlaggedAnswerError, InputError, SettingsError
from tests.support import SMOL, assert_same_scores, scripted, texts, tiny_model

QUESTION = "What is the capital of France?"
SENTENCES = ["The capital of France is Paris. ", "It is in Brazil. ", "Hope this helps!"]
ANSWER = "".join(SENTENCES)


def text_of(chunks):
    return "".join(chunk.text for chunk in chunks)


def sentence_verdicts(chunks):
    return [chunk.verdict for chunk in chunks if chunk.verdict and not chunk.final]


def is_generating():
    return any(thread.name == "epgs-guard-stream" for thread in threading.enumerate())


def test_a_verdict_for_each_sentence_and_one_for_all(detector, tokenizer):
    chunks = list(detector.stream(QUESTION, **scripted(tokenizer, ANSWER)))
    verdicts, final = sentence_verdicts(chunks), chunks[-1].verdict
    assert text_of(chunks) == final.answer == ANSWER
    assert [chunk.final for chunk in chunks].index(True) == len(chunks) - 1
    assert [(v.answer, v.flagged) for v in verdicts] == list(
        zip(SENTENCES, [False, True, False], strict=True)
    )
    (span,) = verdicts[1].spans
    assert verdicts[1].answer[span.start : span.end] == "Brazil"
    assert [(s.start, s.text) for s in verdicts[1].sentences] == [(0, "It is in Brazil.")]
    assert_same_scores(final, detector.check(QUESTION, ANSWER))
    # The first verdict comes before the second sentence is out.
    assert "Brazil" not in text_of(chunks[: [c.verdict for c in chunks].index(verdicts[0])])


PIECES = [
    "Hello! ",
    "It is by J. K. Rowling. ",
    'She said "Go. Now." to Bob. ',
    "It costs 3.5 euros.\n",
    "\n1. Oslo\n2. Rome\n",
    "\n```\nx = 1. Y = 2.\n```\n",
    "It is. ",
    "Łódź 🇵🇱 (see p. 4. Or not) won. ",
]


@given(pieces=st.lists(st.sampled_from(PIECES), min_size=1, max_size=3))
def test_the_answer_is_as_risky_as_its_riskiest_sentence(tiny_detector, tokenizer, pieces):
    """This is why the false-alarm rate holds per answer, however many sentences there are."""
    answer = "".join(pieces) + "That was Ann."
    chunks = list(tiny_detector.stream(QUESTION, **scripted(tokenizer, answer)))
    verdicts, final = sentence_verdicts(chunks), chunks[-1].verdict
    assert "".join(verdict.answer for verdict in verdicts) == text_of(chunks) == answer
    assert [text for verdict in verdicts for text in texts(verdict)] == texts(final)
    assert max(verdict.risk or 0 for verdict in verdicts) == pytest.approx(final.risk, rel=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_any_tokens_give_what_generate_gives(tiny_detector, seed):
    arguments = {"max_new_tokens": 60, "do_sample": True, "top_k": 0}
    torch.manual_seed(seed)
    expected = tiny_detector.generate(QUESTION, **arguments)
    torch.manual_seed(seed)
    chunks = list(tiny_detector.stream(QUESTION, **arguments))
    assert text_of(chunks) == expected.answer
    assert_same_scores(chunks[-1].verdict, expected)


def test_each_token_is_computed_once_more_at_most(tokenizer, trunk_tokens):
    detector = EPGSDetector(tiny_model(), tokenizer, cache_bytes=0)
    answer = "It is in Oslo. " * 40
    assert len(sentence_verdicts(detector.stream(QUESTION, **scripted(tokenizer, answer)))) == 40
    assert sum(trunk_tokens) < len(tokenizer(answer).input_ids) + 30


def test_hold_back_shows_only_what_has_passed(detector, tokenizer):
    chunks = list(detector.stream(QUESTION, hold_back=True, **scripted(tokenizer, ANSWER)))
    assert [chunk.text for chunk in chunks] == [SENTENCES[0], "", SENTENCES[2], ""]
    assert (chunks[1].verdict.answer, chunks[-1].verdict.answer) == (SENTENCES[1], ANSWER)


def test_fallback_ends_the_stream(detector, tokenizer):
    options = {"hold_back": True, "on_flagged": Fallback(text="Pass.")}
    chunks = list(detector.stream(QUESTION, **options, **scripted(tokenizer, ANSWER)))
    final = chunks[-1].verdict
    assert text_of(chunks) == final.answer == SENTENCES[0] + "Pass."
    assert (final.flagged, final.withheld.answer) == (True, "".join(SENTENCES[:2]))


def test_raise_ends_the_stream(detector, tokenizer):
    stream = detector.stream(
        QUESTION, hold_back=True, on_flagged="raise", **scripted(tokenizer, ANSWER)
    )
    assert next(stream).text == SENTENCES[0]
    with pytest.raises(FlaggedAnswerError):
        next(stream)
    assert not is_generating()


def test_reasoning_gets_no_verdict_of_its_own():
    tokenizer = AutoTokenizer.from_pretrained(SMOL)
    tokenizer.chat_template += "{# <think></think> #}"
    arguments = scripted(tokenizer, "<think>Is it Rome? No. Wait.</think>\nParis. It is Oslo.")
    chunks = EPGSDetector(tiny_model(), tokenizer).stream(QUESTION, **arguments)
    assert [texts(verdict) for verdict in sentence_verdicts(chunks)] == [["Paris"], ["Oslo"]]


def test_a_sentence_without_entities_is_still_scored(tokenizer):
    detector = EPGSDetector(tiny_model(), tokenizer, masker="ner")
    chunks = detector.stream(QUESTION, **scripted(tokenizer, "It is Paris. It has 9 people."))
    assert [texts(v) for v in sentence_verdicts(chunks)] == [["Paris"], ["It has 9 people."]]


def test_an_empty_answer_is_marked(tiny_detector, tokenizer):
    last = list(tiny_detector.stream(QUESTION, **scripted(tokenizer, "")))[-1]
    assert (last.final, last.verdict.kind, last.verdict.flagged) == (True, "error", True)


def counted_steps():
    steps = []

    def count(ids, scores):
        steps.append(1)
        return scores

    return steps, {"logits_processor": [count], "min_new_tokens": 500, "max_new_tokens": 500}


def test_closing_stops_the_generation(detector):
    steps, arguments = counted_steps()
    stream = detector.stream(QUESTION, **arguments)
    next(stream)
    stream.close()
    assert not is_generating()
    assert len(steps) < 100


def test_astream_is_the_same_stream(tiny_detector, tokenizer):
    async def collect():
        return [c async for c in tiny_detector.astream(QUESTION, **scripted(tokenizer, ANSWER))]

    expected = list(tiny_detector.stream(QUESTION, **scripted(tokenizer, ANSWER)))
    assert asyncio.run(collect()) == expected


def test_cancelling_astream_stops_the_generation(detector):
    steps, arguments = counted_steps()

    async def main():
        started = asyncio.Event()

        async def read():
            async for _ in detector.astream(QUESTION, **arguments):
                started.set()

        task = asyncio.create_task(read())
        await started.wait()
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)
        return is_generating()

    assert not asyncio.run(main())
    assert len(steps) < 100


@pytest.mark.parametrize("method", ["stream", "astream"])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"on_flagged": "regenerate"}, "cannot take back"),
        ({"on_flagged": "fallback"}, "hold_back=True"),
        ({"num_beams": 2}, "one sequence"),
    ],
)
def test_what_cannot_work_is_refused_at_once(tiny_detector, method, arguments, message):
    with pytest.raises(SettingsError, match=message):
        getattr(tiny_detector, method)(QUESTION, **arguments)


def test_errors_reach_the_reader(tiny_detector):
    with pytest.raises(InputError):
        tiny_detector.stream("")
    with pytest.raises(SettingsError, match="max_new_tokenz"):
        list(tiny_detector.stream(QUESTION, max_new_tokenz=3))
