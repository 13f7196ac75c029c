"""Short names for plain data. Saved calibrations hold them, so they must never change."""

import hashlib
import json


def digest(value: object) -> str:
    text = json.dumps(value, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:16]
