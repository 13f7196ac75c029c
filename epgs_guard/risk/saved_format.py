"""The file that a calibration is saved in, and its earlier formats."""

import json
import re
import textwrap
from pathlib import Path
from typing import Any

from epgs_guard.digests import digest
from epgs_guard.errors import CalibrationError
from epgs_guard.files import replacing
from epgs_guard.risk.head import required_signals

FORMAT_VERSION = 2

Content = dict[str, Any]

_NAMES_IN_FORMAT_1 = {
    "surprise": "fact_surprise",
    "doubt": "fact_peak_entropy",
    "rival": "fact_gap_to_likeliest",
    "wording": "wording_surprise",
    "excess": "surprise_beyond_entropy",
    "alone": "key_claim_surprise_alone",
    "aside": "side_fact_gap_to_likeliest",
    "echo": "share_repeating_question",
    "steepness": "gradient_per_error",
    "state": "hidden_state",
    "gain": "question_surprise_drop",
    "reverse": "question_mean_surprise",
    "stumble": "question_peak_surprise",
}
# As `json.dumps` indents it. A string holds no line break, so none can match.
_NUMBER_LIST = re.compile(r"(?<=\[\n)( +)-?\d[-+.e\d,\s]*(?=\n +\])")


def damaged(path: Path) -> CalibrationError:
    return CalibrationError(
        f"{path} is damaged, or is no calibration file. Restore it, or calibrate again."
    )


def write_content(content: Content, path: Path) -> None:
    """A value to a line, so that a diff can be read, but a long list of numbers as a block."""
    # One changed digit would still be JSON, so the values carry a checksum.
    text = json.dumps(content | {"checksum": digest(content)}, indent=2)
    try:
        with replacing(path) as draft:
            draft.write_text(_NUMBER_LIST.sub(_as_block, text) + "\n")
    except OSError as error:
        raise CalibrationError(f"Cannot write {path}: {error.strerror}.") from error


def read_content(path: Path) -> Content:
    """In the current format, whichever the file has."""
    try:
        content: Content = json.loads(path.read_bytes())
        if (version := content["format_version"]) > FORMAT_VERSION:
            raise CalibrationError(
                f"{path} has format version {version}, which is newer than this release reads "
                f"({FORMAT_VERSION}). Upgrade epgs-guard."
            )
        if content.pop("checksum") != digest(content):
            raise damaged(path)
        return _from_format_1(content) if version == 1 else content
    except OSError as error:
        raise CalibrationError(f"Cannot read {path}: {error.strerror}.") from error
    except CalibrationError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise damaged(path) from error


def _as_block(numbers: re.Match[str]) -> str:
    lines = textwrap.wrap(" ".join(numbers[0].split()), 88, break_on_hyphens=False)
    return "\n".join(numbers[1] + line for line in lines)


def _from_format_1(content: Content) -> Content:
    for head in content["heads"].values():
        for part in ("terms", "probes"):
            head[part] = {_NAMES_IN_FORMAT_1[name]: value for name, value in head[part].items()}
        head["requires"] = required_signals({*head["terms"], *head["probes"]})
    return content | {"format_version": 2}
