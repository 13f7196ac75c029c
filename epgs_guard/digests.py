"""Short names for plain data. Saved calibrations hold them, so they must never change."""

import hashlib
import json


def digest(value: object) -> str:
    return digest_of_bytes(json.dumps(value, sort_keys=True, default=str).encode())


def digest_of_bytes(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
