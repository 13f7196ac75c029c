"""Verdicts on a terminal."""

import re

from rich.console import Console
from rich.text import Text

from epgs_guard.verdict import Sentence, Verdict

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def show_verdict(verdict: Verdict) -> None:
    shown = _harmless(verdict.answer)
    answer = Text(shown)
    for span in verdict.spans:
        answer.stylize("bold red underline" if span.flagged else "green", span.start, span.end)

    if verdict.risk is None:
        summary = Text(f"not scored ({verdict.kind})", "yellow")
    else:
        summary = Text.assemble(
            (f"flagged ({verdict.kind})", "red") if verdict.flagged else (verdict.kind, "green"),
            f"  risk {verdict.risk:.2f}  EPGS {verdict.epgs:.3g}",
        )
    if doubtful := [shown[span.start : span.end] for span in verdict.spans if span.flagged]:
        summary.append(f"  doubtful: {'; '.join(doubtful)}")
    cited = [_cited(one) for one in verdict.sentences if one.flagged and one.citations]
    Console(soft_wrap=True).print(answer, summary, *cited, sep="\n")


def _cited(sentence: Sentence) -> Text:
    best = sentence.citations[0]
    place = "the prompt" if best.source is None else f"source {best.source}"
    lead = f"{place} says" if sentence.kind == "contradicted" else f"nearest in {place}"
    return Text.assemble((f"  {lead}: ", "dim"), _harmless(best.text))


def _harmless(text: str) -> str:
    """One character for one, so that offsets hold and no text can drive the terminal."""
    return _CONTROL_CHARACTERS.sub("\N{REPLACEMENT CHARACTER}", text.replace("\r", " "))


def show_calibration(verdict: Verdict) -> None:
    if info := verdict.calibration:
        note = (
            f"Calibration: {info.name} ({info.source}). It flags a risk above "
            f"{info.threshold:.2f}, and assumes that {info.base_rate:.0%} of answers are wrong."
        )
        if info.guarantee_lost:
            note += f" Its false-alarm rate is not guaranteed here. {info.guarantee_lost}"
        Console(soft_wrap=True).print(Text(note, "dim"))
