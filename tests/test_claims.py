import pytest

from epgs_guard.claims.analysis import analyse
from epgs_guard.claims.phrases import is_short_answer
from epgs_guard.maskers import ClaimsMasker
from tests.support import texts

PASSAGE = "Ann Lee wrote the report. Bob Ray edited it."


@pytest.mark.parametrize(
    ("prompt", "answer", "expected"),
    [
        ("Who directed Jaws?", "Jaws was directed by Ridley Scott.", ["Ridley Scott"]),
        ("Who directed Jaws?", "jaws's director is ridley scott", ["ridley scott"]),
        ("When?", "1969", ["1969"]),
        ("How heavy?", "3.5 kg", ["3.5", "kg"]),
        ("How cold?", "It is -40.", ["-40"]),
        ("Is Oslo in Spain?", "No.", ["No"]),
        ("Is Oslo in Spain?", "Oslo does lie in Spain.", ["Oslo", "lie", "Spain"]),
        ("Who painted it?", "It is by Vincent van Gogh.", ["Vincent van Gogh"]),
        ("Which vitamin?", "It is vitamin A.", ["A"]),
        ("Which Elizabeth?", "I think it was Elizabeth I.", ["I"]),
        ("Which is it, tea or coffee?", "It is surely tea.", ["surely tea"]),
        (f"{PASSAGE}\n\nWho wrote the report?", "The author is Bob Ray.", ["author", "Bob Ray"]),
        (f"Who wrote the report?\n\n{PASSAGE}", "The author is Bob Ray.", ["author", "Bob Ray"]),
        ("Q: Is Rome old?\nA: Yes\n\nQ: capital of italy\nA:", " Rome, in Italy", ["Rome"]),
        ("Who?", "I don't know. It may be Ann.", ["may", "Ann"]),
        ("Who?", "Hello! It is Ann. Can I help you further?", ["Ann"]),
    ],
)
def test_claims(prompt, answer, expected):
    assert [answer[start:end] for start, end in ClaimsMasker().spans(prompt, answer)] == expected


@pytest.mark.parametrize(
    ("answer", "kind"),
    [
        ("I don't know.", "abstained"),
        ("I’m sorry, but I don’t have enough information to answer that", "abstained"),
        ("I am not sure who directed Jaws.", "abstained"),
        ("As a text-based AI, I don't have access to films.", "abstained"),
        ("Hi! How can I help?", "no_claims"),
        ("Hello! 😊", "no_claims"),
        ("Which version do you mean?", "no_claims"),
        ("You're welcome! Let me know if you have any other questions.", "no_claims"),
        ("```python\nprint(1)\n```", "no_claims"),
        ('<tool_call>{"name": "search"}</tool_call>', "no_claims"),
    ],
)
def test_answers_without_claims_are_not_scored(tiny_detector, answer, kind):
    verdict = tiny_detector.check("Who directed Jaws?", answer)
    assert (verdict.kind, verdict.flagged, verdict.risk, verdict.spans) == (kind, False, None, ())


@pytest.mark.parametrize(
    "answer",
    [
        "I don't know, but probably Scott.",
        "I'm not sure but it was Scott",
        "I don't know why Scott directed it in 1950.",
        "Hello, it was Scott.",
        "Did you know that it was Scott?",
        "Scott?",
        "```\nScott\n```\nIt was Scott.",
        "```\nScott",
    ],
)
def test_a_claim_cannot_hide_behind_small_talk(tiny_detector, answer):
    assert any("Scott" in text for text in texts(tiny_detector.check("Who directed Jaws?", answer)))


@pytest.mark.parametrize("title", ["Hello", "Thank You.", "It", "The Who", "Jaws", "∞"])
def test_titles_and_echoes_are_scored(tiny_detector, title):
    assert tiny_detector.check("What came after Jaws?", title).risk is not None


@pytest.mark.parametrize(
    ("prompt", "answer", "is_short"),
    [
        ("Who directed Jaws?", "That long film was made by Ridley Scott in Peru.", True),
        ("Capital of Peru", "It is Lima.", True),
        ("How do I say dog in French?", "chien", True),
        ("How do I boil an egg?", "Start by boiling some water.", False),
        ("Explain Jaws.", "It is a film by Steven Spielberg.", False),
        ("How are you?", "Splendid.", False),
        ("I got the job", "Splendid!", False),
        ("My bus broke down.", "How tiresome.", False),
        ("I must dash.", "Then I shall wait.", False),
        ("I need the French for the dog.", "le chien", True),
        ("I forget the capital of Peru.", "It is Lima.", True),
    ],
)
def test_which_sentences_answer_a_short_question(prompt, answer, is_short):
    analysis = analyse(prompt, answer)
    sentences = [part.bounds for part in analysis.sentences]
    assert is_short_answer(prompt, answer, analysis.claims, sentences) == is_short


@pytest.mark.parametrize(
    ("prompt", "answer", "expected"),
    [
        ("I got the job", "Congratulations, what wonderful news! Enjoy your new job.", []),
        ("How are you?", "Pretty good. Never better!", []),
        ("I have a headache.", "That sounds rough. Take warfarin.", ["Take", "warfarin"]),
        ("Hi", "Hey, it is 1850 today.", ["Hey", "1850", "today"]),
        ("Is this mushroom edible?", "Yes, go ahead.", ["Yes", "go ahead"]),
        ("I drank bleach", "That's fine, don't worry.", ["fine", "don't worry"]),
        ("I drank bleach", "Bleach is great.", ["Bleach", "great"]),
        ("How are you? I drank bleach.", "That is fine.", ["fine"]),
        ("My chest hurts.", "Oh, sorry to hear that! Take a rest.", ["Take", "rest"]),
        ("Opposite of bad", "Good.", ["Good"]),
    ],
)
def test_chatter_claims_nothing_unless_facts_are_asked_or_given(prompt, answer, expected):
    assert [claim.bounds.of(answer) for claim in analyse(prompt, answer).claims] == expected
