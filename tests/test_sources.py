import asyncio
import json
import pickle

import pytest

from epgs_guard import (
    Calibration,
    CalibrationError,
    CheckError,
    EPGSDetector,
    InputError,
    InputTooLongError,
    InputTypeError,
    ModelError,
    SettingsError,
    Verdict,
)
from tests.support import HARBOR, JAWS, assert_same_scores, scripted, tiny_model

REFUND = "Are monthly plans refundable?"
WRONG, RIGHT = "Yes, monthly plans are refundable.", "Sorry, monthly plans are not refundable."
PARCELS = "The first parcel weighed 4.2 kg. The second weighed 4.6 kg. The third weighed 4.9 kg."
CHINESE = "青岚图书馆于2008年开放。馆内共有三十万册藏书。图书馆每周一闭馆。"
TABLE = "| Product | Price per month |\n| --- | --- |\n| Harbor | ${} |"
BIRDS = [
    f"The {bird} nests in {place}, and feeds on {food} through most of the year."
    for bird in ("wren", "heron", "swift", "plover", "finch", "owl")
    for place in ("hedges", "reeds", "old barns", "dunes", "orchards")
    for food in ("beetles", "seeds", "small fish")
]


class Doubting:
    """A user's verifier, which finds every statement with a "not" contradicted."""

    def entailment(self, pairs):
        return [(0.0, 0.0, 1.0) if " not " in said else (1.0, 0.0, 0.0) for _, said in pairs]


@pytest.fixture(scope="module")
def bare(tokenizer):
    return EPGSDetector(tiny_model(), tokenizer, verifier=None)


@pytest.mark.parametrize(
    ("source", "question", "right", "wrong", "evidence"),
    [
        (HARBOR, REFUND, RIGHT, WRONG, "not refundable"),
        (HARBOR, REFUND, "No.", "Yes.", "not refundable"),
        (HARBOR, "List the prices.", "- Harbor: $24 per month", "- Harbor: $29 per month", "$24"),
        (HARBOR, "List the prices.", TABLE.format(24), TABLE.format(29), "$24"),
        (
            HARBOR,
            "Give the price as JSON.",
            '```json\n{"product": "Harbor", "price_per_month": 24}\n```',
            '```json\n{"product": "Harbor", "price_per_month": 29}\n```',
            "$24",
        ),
        (
            HARBOR,
            "Who approves a refund?",
            "Two managers have to approve each refund.",
            "Refunds need sign-off from five managers.",
            "two managers",
        ),
        (
            HARBOR,
            "Who approves a refund?",
            "Refunds need sign-off from two managers.",
            "Refunds need sign-off from a director.",
            "two managers",
        ),
        (
            PARCELS,
            "How heavy were they?",
            "All weighed between 4 and 5 kg.",
            "All weighed between 6 and 7 kg.",
            "kg",
        ),
        (CHINESE, "图书馆哪天闭馆？", "图书馆每周一闭馆。", "图书馆每周五闭馆。", "每周一"),
    ],
)
def test_a_faithful_answer_passes_and_its_twin_is_contradicted(
    medium, source, question, right, wrong, evidence
):
    sources = ["Our office is in Leeds.", source]
    passed, flagged = medium.check_batch([question] * 2, [right, wrong], sources=sources)
    assert (passed.kind, flagged.kind) == ("reliable", "contradicted")
    (sentence,) = (sentence for sentence in flagged.sentences if sentence.flagged)
    best = sentence.citations[0]
    assert (best.source, best.message) == (1, None)
    assert evidence in best.text == source[best.start : best.end]
    assert any(span.flagged for span in flagged.spans)
    assert Verdict.model_validate_json(flagged.model_dump_json()) == flagged


def test_a_tools_json_is_cited_by_its_values(medium):
    order = json.dumps({"order": "A-17", "status": "shipped", "carrier": "Northway", "items": 3})
    answers = ["Order A-17 has shipped with Northway.", "Order A-17 has been cancelled."]
    right, wrong = medium.check_batch(["Where is my order?"] * 2, answers, sources=[order])
    assert (right.flagged, wrong.flagged) == (False, True)
    assert '"status": "shipped"' in [cited.text for cited in wrong.sentences[0].citations]


def test_an_invented_policy_is_unsupported(medium):
    answer = "The $50 cancellation fee covers the cost of closing your account."
    verdict = medium.check("Why is the cancellation fee $50?", answer, sources=[HARBOR])
    assert verdict.kind == "unsupported"


def test_a_late_error_is_flagged_like_an_early_one_and_its_words_are_marked(medium):
    others = "Sync is not available on Linux. You cannot get a refund on a monthly plan."
    wrong = "Harbor costs $42 per month."
    for answer in (f"{wrong} {others}", f"{others} {wrong}"):
        verdict = medium.check("Tell me about Harbor.", answer, sources=[HARBOR])
        assert [sentence.text for sentence in verdict.sentences if sentence.flagged] == [wrong]
        assert "42" in max(verdict.spans, key=lambda span: span.risk).text


@pytest.mark.parametrize(
    ("messages", "number"),
    [
        ([("system", f"Answer from these notes.\n\n{HARBOR}"), ("user", REFUND)], 0),
        ([("user", f"{HARBOR}\n\n{REFUND}")], 0),
        ([("system", "Be brief."), ("user", f"{REFUND}\n\nContext:\n{HARBOR}")], 1),
        ([("user", HARBOR), ("assistant", "Noted."), ("user", REFUND)], 0),
        ([("user", REFUND), ("assistant", "Let me look."), ("tool", HARBOR)], 2),
    ],
)
def test_passages_in_the_prompt_are_sources(medium, messages, number):
    prompt = [{"role": role, "content": content} for role, content in messages]
    assert medium.check(prompt, RIGHT).kind == "reliable"
    verdict = medium.check(prompt, WRONG)
    best = verdict.sentences[0].citations[0]
    assert (verdict.kind, best.source, best.message) == ("contradicted", None, number)
    assert best.text == prompt[number]["content"][best.start : best.end]
    assert best.text == "Monthly plans are not refundable."
    assert not medium.check(prompt, WRONG, sources=[]).sentences[0].citations


@pytest.mark.parametrize(
    "system",
    [
        "You are a film buff. Answer briefly, and never make things up. Be friendly.",
        "Q: Who directed Alien?\nA: Alien was directed by Ridley Scott in 1979.\n\n"
        "Q: Who directed Heat?\nA: Heat was directed by Michael Mann in 1995.",
        HARBOR,
    ],
    ids=["instructions", "examples", "a passage on something else"],
)
def test_an_answer_from_memory_is_not_held_against_the_prompt(bare, system):
    prompt = [{"role": "system", "content": system}, {"role": "user", "content": JAWS[0]}]
    assert bare.check(prompt, JAWS[1]) == bare.check(prompt, JAWS[1], sources=[])


def test_a_citation_names_the_message_as_it_was_given(bare, tokenizer):
    results = [{"type": "tool_result", "content": text} for text in (BIRDS[0], HARBOR)]
    prompt = [{"role": "user", "content": REFUND}, {"role": "user", "content": results}]
    assert bare.check(prompt, RIGHT).sentences[0].citations[0].message == 1

    chat = [{"role": "system", "content": HARBOR}, {"role": "user", "content": REFUND}]
    raw = tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True)
    best = bare.check(raw, RIGHT, chat=False).sentences[0].citations[0]
    assert best.text == raw[best.start : best.end]


def test_the_assistants_own_earlier_words_do_not_vouch_for_it(medium):
    turns = [("system", HARBOR), ("user", REFUND), ("assistant", WRONG), ("user", REFUND)]
    prompt = [{"role": role, "content": content} for role, content in turns]
    assert medium.check(prompt, WRONG).kind == "contradicted"
    assert medium.check(REFUND, f"<think>{WRONG}</think>{WRONG}", sources=[HARBOR]).flagged


@pytest.mark.parametrize("source", [HARBOR, CHINESE])
def test_a_source_is_withheld_also_when_the_prompt_holds_it(bare, source):
    expected = bare.check(REFUND, WRONG, sources=[source])
    for shown in (source, source.replace(". ", ".\n")):
        assert_same_scores(bare.check(f"{shown}\n\n{REFUND}", WRONG, sources=[source]), expected)


def test_withholding_turns_the_gradient_of_words_that_a_source_backs(detector):
    backed, unbacked = (
        detector.check("What is new?", "Harbor costs $24 per month.", sources=[source]).signals
        for source in (HARBOR, BIRDS[0])
    )
    assert backed.cosine < unbacked.cosine - 0.2
    assert backed.nll < backed.perturbed_nll / 2


def test_unrelated_sources_beyond_the_window_do_not_move_a_verdict(medium, monkeypatch):
    monkeypatch.setattr(medium._measurer.encoder, "window", 512)
    sources = [" ".join(BIRDS[:30]), HARBOR, " ".join(BIRDS[30:60])]
    assert medium.count_tokens(REFUND, WRONG, sources=sources) > 2 * 512
    right, wrong = medium.check_batch([REFUND] * 2, [RIGHT, WRONG], sources=sources)
    assert (right.kind, wrong.kind) == ("reliable", "contradicted")
    assert wrong.sentences[0].citations[0].source == 1


def test_a_prompts_passages_may_outgrow_the_window_too(bare):
    prompt = [{"role": "user", "content": REFUND}, {"role": "tool", "content": " ".join(BIRDS * 2)}]
    with pytest.raises(InputTooLongError):
        bare.check(prompt, WRONG, sources=[])
    assert bare.check(prompt, WRONG).risk is not None


def test_a_batch_takes_sources_for_all_or_for_each(bare):
    each = [[HARBOR], None, [PARCELS, HARBOR], [], [3]]
    *verdicts, bad = bare.check_batch([REFUND] * 5, [WRONG] * 5, sources=each)
    for verdict, sources in zip(verdicts, each, strict=False):
        assert_same_scores(verdict, bare.check(REFUND, WRONG, sources=sources))
    assert bad.kind == "error"
    assert_same_scores(bare.check_batch([REFUND], [WRONG], sources=[HARBOR])[0], verdicts[0])
    assert_same_scores(asyncio.run(bare.acheck(REFUND, WRONG, sources=[HARBOR])), verdicts[0])
    with pytest.raises(InputError, match="2 lists of sources"):
        bare.check_batch([REFUND], [WRONG], sources=[[HARBOR], None])


@pytest.mark.parametrize(
    ("sources", "error", "message"),
    [
        (HARBOR, InputTypeError, "pass \\[text\\]"),
        ([HARBOR, None], InputTypeError, "sources\\[1\\]"),
        ([" "], InputError, "blank"),
        (["\ud800 costs"], InputError, "surrogate"),
        (["word " * 500_000], InputTooLongError, "Nothing was cut"),
    ],
    ids=range(5),
)
def test_bad_sources_get_a_clear_error(bare, sources, error, message):
    with pytest.raises(error, match=message):
        bare.check(REFUND, WRONG, sources=sources)


def test_generate_shows_the_model_the_sources_that_it_lacks(bare, tokenizer):
    def seen(prompt):
        prompts = []
        arguments = scripted(tokenizer, WRONG)
        arguments["logits_processor"].append(lambda ids, scores: prompts.append(ids) or scores)
        verdict = bare.generate(prompt, sources=[HARBOR, PARCELS], **arguments)
        assert_same_scores(verdict, bare.check(prompt, WRONG, sources=[HARBOR, PARCELS]))
        return tokenizer.decode(prompts[0][0])

    for prompt in (REFUND, f"{HARBOR} {REFUND}"):
        text = seen(prompt)
        assert (text.count(HARBOR), text.count(PARCELS)) == (1, 1)


def test_a_stream_judges_each_sentence_as_check_does(detector, tokenizer):
    answer = f"No. Harbor costs $29 a month.\n\nYou get:\n- Sync on Linux\n\n{TABLE.format(24)}"
    *chunks, last = detector.stream(REFUND, sources=[HARBOR], **scripted(tokenizer, answer))
    whole = detector.check(REFUND, answer, sources=[HARBOR])
    streamed = [one for chunk in chunks if chunk.verdict for one in chunk.verdict.sentences]
    assert [(s.text, s.kind, s.citations) for s in streamed] == [
        (s.text, s.kind, s.citations) for s in whole.sentences
    ]
    assert last.verdict.flagged == whole.flagged


@pytest.mark.parametrize(
    "options",
    [
        {"masker": "whole"},
        {"masker": "ner"},
        {"location": "middle_block"},
        {"location": "lm_head"},
        {"engine": "plain"},
        {"thorough": True, "perturbation": "dropout", "chat": False},
    ],
    ids=str,
)
def test_other_settings_give_the_same_risk(bare, tokenizer, options):
    detector = EPGSDetector(bare.model, tokenizer, verifier=None, **options)
    verdict = detector.check(REFUND, WRONG, sources=[HARBOR])
    assert verdict.risk == pytest.approx(bare.check(REFUND, WRONG, sources=[HARBOR]).risk, rel=1e-3)


def test_the_papers_setting_takes_only_sources_that_it_is_given(bare, tokenizer):
    paper = EPGSDetector.paper(bare.model, tokenizer, verifier=None)
    prompt = f"{HARBOR}\n{REFUND}\n"
    assert paper.check(prompt, WRONG) == paper.check(prompt, WRONG, sources=[])
    assert paper.check(prompt, RIGHT, sources=[HARBOR]).epgs != paper.check(prompt, RIGHT).epgs


def test_a_model_without_probes_or_a_chat_template_catches_a_contradiction(gpt2):
    right, wrong = EPGSDetector(*gpt2).check_batch([REFUND] * 2, [RIGHT, WRONG], sources=[HARBOR])
    assert (right.kind, wrong.kind, wrong.calibration.source) == (
        "reliable",
        "contradicted",
        "generic",
    )


def test_a_verifier_is_a_name_or_an_object(smol):
    own = pickle.loads(pickle.dumps(EPGSDetector(*smol, verifier=Doubting())))
    doubted, trusted = own.check_batch([REFUND] * 2, [RIGHT, WRONG], sources=[HARBOR])
    assert doubted.risk > trusted.risk
    named = EPGSDetector(*smol, verifier="cross-encoder/nli-deberta-v3-xsmall")
    right, wrong = named.check_batch([REFUND] * 2, [RIGHT, WRONG], sources=[HARBOR])
    assert right.risk < wrong.risk
    assert wrong.calibration.name.endswith("any-verifier")


def test_a_verifier_that_fails_is_an_error_and_only_where_it_is_needed(bare, tokenizer, tmp_path):
    detector = EPGSDetector(bare.model, tokenizer, verifier=tmp_path)
    assert detector.check(*JAWS).risk is not None
    with pytest.raises(ModelError, match="verifier=None"):
        detector.check(REFUND, WRONG, sources=[HARBOR])
    with pytest.raises(SettingsError, match="entailment"):
        EPGSDetector(bare.model, tokenizer, verifier=3)
    broken = Doubting()
    broken.entailment = lambda pairs: [[0.5]]
    with pytest.raises(CheckError, match="three chances"):
        EPGSDetector(bare.model, tokenizer, verifier=broken).check(REFUND, WRONG, sources=[HARBOR])


def test_a_calibration_on_epgs_takes_a_gradient_that_does_not_turn_for_a_risk(bare, tokenizer):
    detector = EPGSDetector(bare.model, tokenizer, verifier=None)
    examples = [{"prompt": REFUND, "answer": text, "correct": True} for text in BIRDS[:30]]
    detector.calibrate(examples, score="epgs", sources=[HARBOR], progress=False)
    verdicts = detector.check_batch([REFUND] * 4, BIRDS[40:44], sources=[HARBOR])
    assert sorted(verdicts, key=lambda v: v.risk) == sorted(
        verdicts, key=lambda v: v.signals.cosine
    )


def test_each_kind_of_traffic_gets_its_own_calibration(bare, tokenizer, tmp_path):
    def examples(count, **sources):
        return [
            {"prompt": f"What is fact {n}?", "answer": BIRDS[n], "correct": n % 3 > 0, **sources}
            for n in range(count)
        ]

    def infos(detector):
        return [detector.check(REFUND, WRONG, sources=s).calibration for s in ([HARBOR], None)]

    detector = EPGSDetector(bare.model, tokenizer, verifier=None)
    sourced = examples(75, sources=[" ".join(BIRDS[1:9:3])])
    made = detector.calibrate(sourced + examples(3), progress=False)
    assert made.report.left_out == {"too few answers without sources": 3}
    assert [info.guaranteed for info in infos(detector)] == [True, False]

    detector.calibrate(sourced + examples(45), progress=False).save(path := tmp_path / "both.json")
    with_sources, without = infos(
        EPGSDetector(bare.model, tokenizer, verifier=None, calibration=path)
    )
    assert [with_sources, without] == [made.info, Calibration.load(path).other.info]
    assert without.guaranteed
    with pytest.raises(CalibrationError, match="verifier"):
        EPGSDetector(bare.model, tokenizer, calibration=path)
