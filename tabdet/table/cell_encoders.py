"""Encoding a few rows cell by cell, which saves the fixed cost of reading each column.

An encoder knows only the cells that need no warning, error or thought. For any other it gives
infinity, which no encoded value is, and the column is then read in the usual way.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from math import inf, nan
from operator import call
from typing import Any

import numpy as np

from tabdet.table import cells

MOST_ROWS = 32
_NUMBERS = {float, int, bool, np.bool_, np.float32, np.float64}
_NUMBERS |= {np.dtype(code).type for code in np.typecodes["AllInteger"]}

Encoder = Callable[[Any], float]


def for_column(kind: str, places: Mapping[str, int]) -> Encoder:
    if kind == "category":
        return partial(_level, places)
    return _number if kind == "number" else partial(_seconds, kind)


def encode(rows: Sequence[Sequence[Any]], encoders: Sequence[Encoder]) -> np.ndarray:
    """(rows, columns), float64."""
    return np.array([list(map(call, encoders, row)) for row in rows], np.float64)


def _number(cell: Any) -> float:
    if type(cell) is float:
        return cell if cell == cell else nan  # A NaN may have other bits.
    if type(cell) not in _NUMBERS:
        return _gap(cell)
    try:
        return float(cell) if cell == cell else nan
    except OverflowError:
        return inf


def _level(places: Mapping[str, int], cell: Any) -> float:
    if type(cell) is str:
        return places.get(cell, inf)
    # A larger number may be an integer that a library has rounded.
    if abs(_number(cell)) < 2**53:
        return places.get(cells.canonical_text(cell), inf)
    return _gap(cell)


def _seconds(kind: str, cell: Any) -> float:
    if type(cell) is str:
        time = cells.as_date(cell) if kind == "datetime" else None
    elif cells.kind_of(cell.__class__) == kind and cell == cell:
        try:
            time = cells.numpy_time(cell)
        except (ValueError, OverflowError):
            return inf
    else:
        return _gap(cell)
    return inf if time is None else cells.seconds(np.array([time]))[0]


def _gap(cell: Any) -> float:
    """NaN if the cell is missing."""
    kind = cells.kind_of(cell.__class__)
    may_be_nan = type(cell) in _NUMBERS or kind in ("datetime", "duration")
    return nan if kind == "missing" or (may_be_nan and cell != cell) else inf
