"""Every error that the library raises on purpose."""

from epgs_guard.verdict import Verdict


class EPGSError(Exception):
    """Base of all errors from epgs-guard."""


class SettingsError(EPGSError, ValueError):
    """An option is unknown, or its value cannot work."""


class ModelError(EPGSError, RuntimeError):
    """A model could not be loaded, or is of a kind that cannot be scored."""


class InputError(EPGSError, ValueError):
    """A prompt or an answer cannot be checked as given."""


class InputTypeError(InputError, TypeError):
    """A prompt or an answer has the wrong type."""


class EmptyAnswerError(InputError):
    """The answer holds nothing to score."""


class InputTooLongError(InputError):
    """Prompt and answer do not fit the model's window. Nothing is ever cut."""


class CalibrationError(EPGSError, ValueError):
    """A calibration cannot be made from these examples, cannot be read, or does not fit."""


class MissingExtraError(EPGSError, ModuleNotFoundError):
    """A feature needs packages that were not installed. The message has the command."""


class CheckError(EPGSError, RuntimeError):
    """The input was fine, but measuring it failed."""

    @classmethod
    def overflow(cls) -> "CheckError":
        return cls("The model's numbers overflowed. Load it in bfloat16 or float32.")


class FlaggedAnswerError(EPGSError):
    """An answer was flagged under `on_flagged="raise"`. The message never quotes the answer."""

    def __init__(self, verdict: Verdict) -> None:
        super().__init__(verdict)
        self.verdict = verdict

    def __str__(self) -> str:
        if self.verdict.risk is None:
            return f"The answer could not be checked. {self.verdict.error}"
        return f"The answer was flagged as {self.verdict.kind}, with risk {self.verdict.risk:.2f}."
