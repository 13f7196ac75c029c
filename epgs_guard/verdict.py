"""What a check returns."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

# Every interface gives the verdict under this name.
KEY = "epgs_guard"

Unscored = Literal["abstained", "no_claims"]
Kind = Literal[
    "reliable",
    "contradicted",
    "unsupported",
    "transient",
    "stubborn",
    "abstained",
    "no_claims",
    "error",
]
Score = Literal["risk", "epgs"]


class Result(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Signals(Result):
    """Raw measurements, over all masked tokens together. Logarithms are natural."""

    gradient_norm: float
    perturbed_gradient_norm: float
    cosine: float  # between the clean and the perturbed gradient
    nll: float  # summed
    max_nll: float
    perturbed_nll: float
    entropy: float  # mean, of the next-token distributions
    tokens: int


class Span(Result):
    """Scored words: `verdict.answer[start:end] == text`."""

    start: int
    end: int
    text: str
    risk: float
    flagged: bool


class Citation(Result):
    """Words of `sources[source]`, or else of the prompt's message number `message`."""

    source: int | None = None
    message: int | None = None
    start: int
    end: int
    text: str


class Sentence(Result):
    """A sentence, or a block of code: `verdict.answer[start:end] == text`."""

    start: int
    end: int
    text: str
    kind: Kind
    risk: float | None = None  # None if it was not scored
    flagged: bool = False
    citations: tuple[Citation, ...] = ()  # best first: the words that support or contradict it


class CalibrationInfo(Result):
    """Where `risk` and `flagged` come from."""

    source: Literal["user", "shipped", "generic"]
    name: str
    threshold: float  # a risk above it is flagged
    base_rate: float  # the share of wrong answers that `risk` assumes
    false_alarms: float  # the share of right answers that the threshold is set to flag
    guaranteed: bool = False  # whether that share is known to hold, on traffic like the examples
    score: Score = "risk"
    guarantee_lost: str | None = None  # why the calibration's guarantee does not cover this verdict

    def without_guarantee(self, why: str) -> "CalibrationInfo":
        if not self.guaranteed:
            return self
        return self.model_copy(update={"guaranteed": False, "guarantee_lost": why})


class Verdict(Result):
    """`risk` is the chance that the answer is wrong. It is None when nothing was scored."""

    answer: str
    kind: Kind
    flagged: bool
    risk: float | None = None
    epgs: float | None = None
    signals: Signals | None = None
    spans: tuple[Span, ...] = ()
    sentences: tuple[Sentence, ...] = ()
    calibration: CalibrationInfo | None = None
    error: str | None = None
    attempts: int = 1  # how many answers this one was chosen from
    others: "tuple[Verdict, ...]" = ()  # on the other replies of an output that holds several
    withheld: "Verdict | None" = None  # set when `answer` is a fallback text in place of this

    @classmethod
    def unscored(cls, answer: str, kind: Unscored = "no_claims") -> "Verdict":
        return cls(answer=_printable(answer), kind=kind, flagged=False)

    @classmethod
    def not_checked(cls, answer: str, error: Exception, flagged: bool) -> "Verdict":
        return cls(
            answer=_printable(answer),
            kind="error",
            flagged=flagged,
            error=_printable(f"{type(error).__name__}: {error}"),
        )


class Chunk(Result):
    """A step of a stream: text to show, a verdict, or both."""

    text: str = ""
    verdict: Verdict | None = None  # on a sentence, or on the whole answer if `final`
    final: bool = False


def _printable(text: str) -> str:
    """Lone surrogates are one cause of errors, and would break the verdict's JSON."""
    return text.encode(errors="replace").decode()
