"""Where a sentence ends, in text that is still being written."""

import re

from epgs_guard.text.spans import sentences

# Whether "J." ends a sentence depends on the next word, so that word must be whole.
_UNFINISHED_WORD = re.compile(r"\S{1,16}\Z")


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
