"""Where sentences end, also in text that is still being written."""

import re

from sentencex import get_sentence_boundaries

from epgs_guard.inputs.spans import Bounds, tidy

_LINE = re.compile(r"( *\d{1,2}[.)](?= +[^\s\d]))?(?P<text>.+)")
# Whether "J." ends a sentence depends on the next word, so that word must be whole.
_UNFINISHED_WORD = re.compile(r"\S{1,16}\Z")


def sentences(text: str) -> list[Bounds]:
    """The sentences of a text. None runs past its line's end, or holds a list's numbering."""
    found = [
        Bounds(sentence["start_index"], sentence["end_index"]).shifted(line.start("text"))
        for line in _LINE.finditer(text)
        for sentence in get_sentence_boundaries("en", line["text"])
    ]
    return tidy(found, text)


def first_sentence_end(text: str) -> int | None:
    """The offset at which the next sentence begins, once more text cannot move it."""
    settled = _UNFINISHED_WORD.sub("", text)
    found = sentences(settled)
    ends = [sentence.start for sentence in found[1:]]
    if found and "\n" in settled[found[-1].end :]:
        ends.append(len(settled))
    return next((end for end in ends if _is_closed(text[:end])), None)


def _is_closed(text: str) -> bool:
    if text.count("```") % 2 or text.count("<tool_call>") > text.count("</tool_call>"):
        return False
    # A quotation or bracket may hold several sentences, but does not outlast its line.
    line = text.rpartition("\n")[2]
    pairs = (("(", ")"), ("“", "”"))
    return line.count('"') % 2 == 0 and all(line.count(a) <= line.count(b) for a, b in pairs)
