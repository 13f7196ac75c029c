"""Telling sentences that claim something from refusals, pleasantries and code.

An answer without claims is passed unscored, so every pattern must account for the whole
sentence. Whatever is in doubt counts as a claim.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

from epgs_guard.claims.chatter import chatter_test
from epgs_guard.claims.sentences import sentences
from epgs_guard.claims.words import words
from epgs_guard.inputs.spans import Bounds, overlapping, tidy
from epgs_guard.verdict import Unscored

_CODE_BLOCK = re.compile(
    r"^ {0,3}```[^\n`]*\n.*?^ {0,3}```|<tool_call>.*?</tool_call>", re.S | re.M
)

_APOLOGY = (
    r"(?:(?:(?:i'm|i am) )?sorry(?: (?:about|for|to hear) (?:that|(?:the|any) \w+))?"
    r"|(?:i'm|i am) afraid|(?:i apologi[sz]e|apologies)(?: for (?:the|any) [\w-]+)?"
    r"|unfortunately|honestly|as an? (?:text-based )?ai(?: language model| assistant| model)?)"
)
_CANNOT = (
    r"i (?:really |honestly )?(?:do not|don't) (?:know|recall|remember)"
    r"|i (?:do not|don't) have (?:\w+ ){0,2}(?:information|access|knowledge|data|details|ability)"
    r"|i (?:cannot|can't|can not|couldn't|could not) (?:answer|say|tell|help|find|provide|assist)"
    r"|(?:i'm|i am) (?:not (?:sure|certain)|unsure)"
    r"|(?:i'm|i am) (?:not able|unable) to (?:answer|say|tell|help|find|provide|assist)"
    r"|(?:i have )?no idea|not sure"
    r"|the (?:passage|context|text|document) (?:does not|doesn't) (?:say|mention|specify|contain)"
)
# What follows may name the topic, but not start a clause that goes on to answer.
_TOPIC = r"(?: (?!(?:but|though|although|however|maybe|probably|perhaps|because)\b)[\w']+)*"
_ABSTENTION = re.compile(rf"(?:{_APOLOGY},? (?:but )?)*(?:{_CANNOT}){_TOPIC}(?:, sorry)?")

_PLEASANTRY = (
    rf"{_APOLOGY}|(?:hi|hello|hey)(?: there)?|good (?:morning|afternoon|evening|night|luck)"
    r"|(?:good)?bye|take care|see you(?: later| soon)?|have a (?:nice|good|great|lovely) \w+"
    r"|(?:thanks|thank you)(?: (?:so|very) much| for asking| for your question)?"
    r"|(?:you're|you are) (?:very )?welcome|no problem|my pleasure|nice to meet you(?: too)?"
    r"|(?:that's a |what a )?(?:good|great) question"
    r"|(?:i'm|i am) (?:doing )?(?:fine|well|good|great)"
    r"|(?:i'm |i am |i'd be )?(?:happy|glad|here) to (?:help|assist)(?: you)?"
    r"|(?:i )?hope (?:this|that) helps|here(?:'s| is) the code"
    r"|(?:please )?(?:let me know|feel free to ask) if you (?:have|need) "
    r"(?:any(?:thing)?)?(?: ?(?:other|more|further|else))?(?: questions| help| assistance)?"
)
_PLEASANTRIES = re.compile(rf"(?:(?:{_PLEASANTRY})(?:, (?:and )?|$))+")
_QUESTION_BACK = re.compile(
    rf"(?:(?:{_PLEASANTRY}), )*(?!did you know|do you know)"
    r"(?:what|which|how|where|when|is there|(?:could|can|would|do|did|are) you|(?:can|may) i)\b"
    r"[^,;:]*\?"
)
_NAME = re.compile(r"(?<=\w )(?!A?I\b)[A-Z\d]\w*")
_ADDRESSES_USER = re.compile(r"\b(?:you|your|i|else|one)\b")


class Segment(NamedTuple):
    """A sentence of an answer, or a block of code."""

    bounds: Bounds
    unscored: Unscored | None  # why it is not to be scored, or None if it claims something

    def shifted(self, by: int) -> "Segment":
        return self._replace(bounds=self.bounds.shifted(by))


def segments_of(prompt: str, answer: str, may_chatter: bool = True) -> list[Segment]:
    found = sentences(_CODE_BLOCK.sub(lambda block: " " * len(block[0]), answer))
    has_words = any(words(sentence.of(answer)) for sentence in found)
    is_chatter = chatter_test(prompt)

    def unscored(sentence: str) -> Unscored | None:
        # A smiley beside a greeting claims nothing, but "∞" alone is an answer.
        if has_words and not words(sentence):
            return "no_claims"
        if _claims(sentence, prompt) and not (may_chatter and is_chatter(sentence)):
            return None
        return "abstained" if _ABSTENTION.fullmatch(_bare(sentence)) else "no_claims"

    blocks = tidy((Bounds(*block.span()) for block in _CODE_BLOCK.finditer(answer)), answer)
    code = [Segment(block, "no_claims") for block in blocks if not overlapping(found, block)]
    return sorted(
        [*(Segment(sentence, unscored(sentence.of(answer))) for sentence in found), *code]
    )


def claiming(parts: Iterable[Segment]) -> list[Bounds]:
    return [part.bounds for part in parts if not part.unscored]


def _claims(sentence: str, prompt: str) -> bool:
    bare = _bare(sentence)
    if _ABSTENTION.fullmatch(bare):
        # "I don't know why Scott made it" slips in a name that nobody asked about.
        return any(name.casefold() not in prompt.casefold() for name in _NAME.findall(sentence))
    # Title case, or no closing mark, may be the name of a song: "Thank You", "Hello".
    later_words = sentence.split()[1:]
    is_title = bool(later_words) and all(word[0].isupper() for word in later_words)
    if is_title or sentence[-1] not in ".!?:":
        return True
    asks_back = _QUESTION_BACK.fullmatch(bare) and _ADDRESSES_USER.search(bare)
    return not (asks_back or _PLEASANTRIES.fullmatch(bare))


def _bare(sentence: str) -> str:
    return sentence.casefold().replace("’", "'").rstrip(".!: ")
