"""Generating one answer while judging each sentence as it ends.

Judging happens between two steps of the generation, in its thread, so the two never compete.
"""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from epgs_guard.claims.sentences import first_sentence_end
from epgs_guard.engine.transcript import Transcript
from epgs_guard.errors import EmptyAnswerError, SettingsError
from epgs_guard.generation.actions import Action, Fallback, Regenerate, refuse
from epgs_guard.generation.arguments import Arguments
from epgs_guard.generation.decoding import AnswerDecoder
from epgs_guard.generation.writing import Request, generation
from epgs_guard.inputs.items import Item
from epgs_guard.pipeline.checking import Checker
from epgs_guard.verdict import Chunk, Sentence, Span, Verdict


class _Over(Exception):
    """Ends the generation from inside its streamer."""


class Stream:
    """Checks its options when built, and generates in `run`, once."""

    def __init__(
        self,
        checker: Checker,
        asked: Item,
        action: Action,
        hold_back: bool,
        given: dict[str, Any],
    ) -> None:
        measurer = checker.measurer
        arguments = Arguments(given, measurer.engine.generation_config)
        refuse(action, Regenerate, "a stream cannot take back its text. Use generate().")
        if not hold_back:
            refuse(action, Fallback, "the text would already be out. Add hold_back=True.")
        if arguments.beams > 1 or arguments.sequences > 1 or "streamer" in given:
            raise SettingsError(
                "A stream is one sequence, without beams or another streamer. Use generate()."
            )
        self._checker, self._measurer, self._arguments = checker, measurer, arguments
        self._action, self._hold_back = action, hold_back
        self._request = Request.of(measurer, asked)
        self._answer = AnswerDecoder(
            measurer.encoder, self._request.ids, arguments.end_ids, self._request.frame
        )
        self._transcript: Transcript | None = None
        self._judged = 0  # characters of the answer that have had their verdict
        self._has_scored = False
        self._has_seen_prompt = False

    def run(self, emit: Callable[[Chunk], None], stop: threading.Event) -> None:
        self._emit, self._stop = emit, stop
        with suppress(_Over), generation(self._measurer, self._arguments) as generating:
            self._transcript = generating.transcript
            generating.run([self._request], streamer=self)

    def put(self, tokens: Any) -> None:
        """Called by `generate`: first with the prompt, then with each step's tokens."""
        if self._stop.is_set():
            raise _Over
        if self._has_seen_prompt:
            self._pass_on("".join(map(self._answer.push, tokens.flatten().tolist())))
            while (end := self._sentence_end()) is not None:
                self._deliver(*self._check(self._sentence(end)))
        self._has_seen_prompt = True

    def end(self) -> None:
        """Called by `generate` when it is done."""
        self._pass_on(self._answer.flush())
        whole = self._item()
        rest = self._answer.text[self._judged :]
        if not self._judged:
            last = final = self._check(whole)[0]
            self._deliver(last)
        elif rest.strip():
            last, final = self._check(self._sentence(len(self._answer.text)), whole)
            self._deliver(last)
        else:
            (final,) = self._check(whole)
            if self._hold_back and rest:
                self._emit(Chunk(text=rest))
        self._finish(final)

    def _pass_on(self, text: str) -> None:
        if text and not self._hold_back:
            self._emit(Chunk(text=text))

    def _sentence_end(self) -> int | None:
        text = self._answer.text
        try:
            reasoning = self._request.frame.find_reasoning(text, is_as_written=True)
        except EmptyAnswerError:
            return None  # The model is still thinking.
        start = max(self._judged, reasoning.end if reasoning else 0)
        end = first_sentence_end(text[start:])
        return None if end is None else start + end

    def _item(self) -> Item:
        return self._request.answered(self._answer)

    def _sentence(self, end: int) -> Item:
        so_far = self._answer.text[:end]
        return replace(self._item(), answer=so_far, since=self._judged, opens=not self._has_scored)

    def _check(self, *items: Item) -> list[Verdict]:
        return self._checker.check_all(items, self._transcript)

    def _deliver(self, so_far: Verdict) -> None:
        """Act on the verdict for the answer's newest sentence."""
        verdict = self._action.settle([_from_offset(so_far, self._judged)])
        passes = self._hold_back and not verdict.flagged
        self._emit(Chunk(text=verdict.answer if passes else "", verdict=verdict))
        if verdict.withheld:
            self._finish(so_far)
            raise _Over
        self._judged = len(so_far.answer)
        self._has_scored = self._has_scored or verdict.risk is not None

    def _finish(self, whole: Verdict) -> None:
        verdict = self._action.settle([whole])
        if verdict.withheld:
            self._emit(Chunk(text=verdict.answer))
            delivered = self._answer.text[: self._judged] + verdict.answer
            verdict = verdict.model_copy(update={"answer": delivered})
        self._emit(Chunk(verdict=verdict, final=True))


def _from_offset(verdict: Verdict, start: int) -> Verdict:
    def moved(parts: Sequence[Span | Sentence]) -> tuple[Span | Sentence, ...]:
        return tuple(
            part.model_copy(update={"start": part.start - start, "end": part.end - start})
            for part in parts
        )

    info = verdict.calibration
    if info and info.score == "epgs":
        info = info.without_guarantee("A sentence can have a higher EPGS than its whole answer.")
    text = {"spans": moved(verdict.spans), "sentences": moved(verdict.sentences)}
    return verdict.model_copy(update=text | {"answer": verdict.answer[start:], "calibration": info})
