"""Checks on Ray Data, with one detector in each actor."""

from .actor import CheckActor
from .cluster import run_on_ray

__all__ = ["CheckActor", "run_on_ray"]
