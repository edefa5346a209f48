"""What the defaults of every family share in how they change with many rows."""

from __future__ import annotations

from math import isqrt

USUAL_ROWS = 100_000  # Beyond these, trials run on a sample and the defaults start to change.


def length_of(n_rows: int) -> float:
    """As a multiple of the usual rows, and at least 1."""
    return max(1.0, n_rows / USUAL_ROWS)


def root(x: float) -> float:
    """The square root to three digits, the same on every machine."""
    return isqrt(int(x * 2**20)) / 2**10


def fewer_members(n_members: int, n_rows: int) -> int:
    """Averaging gains less as rows grow, so members go one at a time."""
    return max(1, round(n_members / root(length_of(n_rows))))
