"""A lock for what all detectors of a process share."""

import os
import threading


class SharedLock:
    def __init__(self) -> None:
        self._renew()
        if hasattr(os, "register_at_fork"):  # A child has no other thread that could release it.
            os.register_at_fork(after_in_child=self._renew)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def _renew(self) -> None:
        self._lock = threading.Lock()
