"""How sources and answers are cut up, and that any text can be checked against any other."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from epgs_guard import EPGSDetector
from epgs_guard.grounding.terms import terms_of
from epgs_guard.grounding.units import MAX_BYTES, size_of, units_of

PIECES = ['{"a": ', "[{'k': ", "}", "]", ", ", '"x y"', "true", "12", "| ", "\n", "- ", "**", ". "]
WORDS = [
    "It is",
    "Plan:",
    "东京。",
    "é",
    "```",
    "\t",
    "\r\n",
    "<|im_end|>",
    "[1]",
    "[]",
    "\\ud83d",
    "\\n",
    '"',
    " ",
]
TEXTS = st.lists(st.sampled_from(PIECES + WORDS), max_size=25).map("".join)
FLIGHTS = {"flights": [{"id": "N7", "seatsLeft": 0, "meal": None}, {"id": "N9", "wifi": True}]}


def read(text):
    return [f"{unit.context} > {unit.wording(text)}".lstrip(" >") for unit in units_of(text)]


@pytest.mark.parametrize("written", [json.dumps, repr, lambda value: json.dumps(value, indent=2)])
def test_a_value_keeps_its_key_and_its_record(written):
    assert read(f"Found these.\n{written(FLIGHTS)} That is all.") == [
        "Found these.",
        "flights > id: N7",
        "flights (id N7) > seats Left: 0",
        "flights (id N7) > meal: unknown",
        "flights > id: N9",
        "flights (id N9) > wifi: yes",
        "That is all.",
    ]


@pytest.mark.parametrize(
    "table",
    ["| Plan | Fee |\n|---|---|\n| **Pro** | 9 |", "Plan,Fee\nPro,9", "Plan\tFee\r\nPro\t9"],
)
def test_a_row_gets_its_column_names(table):
    assert read(table)[1:] == ["Plan: Pro, Fee: 9"]


def test_escaped_letters_and_empty_lists_are_spelled_out():
    assert read(json.dumps({"city": "München", "delays": []})) == ["city: München", "delays: none"]


def test_a_short_list_item_gets_its_heading():
    assert read("Not included:\n- **Sync**\n2. Export")[1:] == [
        "Not included > Sync",
        "Not included > Export",
    ]


def test_a_sentence_that_runs_on_is_cut_and_loses_nothing():
    text = "and 东京 then " * 300
    parts = [unit.bounds.of(text) for unit in units_of(text)]
    assert max(map(size_of, parts)) <= MAX_BYTES
    assert " ".join(parts) == text.strip()


def test_numbers_meet_in_any_notation():
    assert terms_of("$1,200.50") == terms_of("1.200,5 €") != terms_of("1200")


@given(TEXTS)
def test_units_are_in_order_and_hold_every_word(text):
    units = units_of(text)
    edges = [edge for unit in units for edge in unit.bounds]
    assert edges == sorted(edges)
    assert all(len(unit.places()) == len(unit.wording(text)) for unit in units)
    assert "".join(unit.bounds.of(text) for unit in units).count("It is") == text.count("It is")


@pytest.fixture(scope="module")
def bare(tiny_detector):
    return EPGSDetector(tiny_detector.model, tiny_detector.tokenizer, verifier=None)


@given(TEXTS.filter(str.strip), TEXTS)
def test_any_answer_can_be_held_against_any_source(bare, source, answer):
    answer = f"It costs 12. {answer}"
    for verdict in (
        bare.check("What?", answer, sources=[source]),
        bare.check(f"{source} Is it?", answer),
    ):
        assert verdict.risk == max(sentence.risk or 0 for sentence in verdict.sentences)
        assert all(span.text == answer[span.start : span.end] for span in verdict.spans)
        for cited in (cited for sentence in verdict.sentences for cited in sentence.citations):
            assert cited.text == f"{source} Is it?"[cited.start : cited.end]
