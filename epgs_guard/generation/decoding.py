"""Generated tokens → text, one at a time, with each token's place in it."""

from collections.abc import Sequence

from tokenizers.decoders import DecodeStream

from epgs_guard.inputs.encoding import Encoder, Generated
from epgs_guard.inputs.reasoning import Frame
from epgs_guard.inputs.spans import Bounds


class AnswerDecoder:
    def __init__(
        self,
        encoder: Encoder,
        prompt_ids: Sequence[int],
        end_ids: Sequence[int],
        frame: Frame | None = None,
    ) -> None:
        self.text = ""
        self.generated = Generated([], [])
        self._encoder = encoder
        self._end_ids = end_ids
        self._frame = frame
        self._has_ended = False
        # Some tokenizers drop the space that opens a text, so the prompt's end goes first.
        self._stream = DecodeStream(list(prompt_ids[-4:]), skip_special_tokens=False)
        self._unfinished: list[int] = []  # tokens that end inside a character

    def push(self, token: int) -> str:
        """The text that this token completes. End tokens and what follows them are left out."""
        self._has_ended = self._has_ended or token in self._end_ids
        if self._has_ended:
            return ""
        self._unfinished.append(token)
        special = self._encoder.specials.get(token)
        if special and not (self._frame and self._frame.shows(special)):
            return self.flush()
        piece = self._stream.step(self._encoder.backend, token)
        return "" if piece is None else self._add(piece)

    def flush(self) -> str:
        """Give up on an unfinished character."""
        piece = self._add(self._encoder.decode(self._unfinished))
        if piece:
            self._stream = DecodeStream(skip_special_tokens=False)
        return piece

    def _add(self, piece: str) -> str:
        place = Bounds(len(self.text), len(self.text) + len(piece))
        self.generated.ids.extend(self._unfinished)
        self.generated.offsets.extend([place] * len(self._unfinished))
        self._unfinished = []
        self.text += piece
        return piece
