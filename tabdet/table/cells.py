"""What a single value means: its kind, its canonical text and, for a time, its seconds."""

from __future__ import annotations

import datetime as dt
import math
import re
from collections.abc import Collection, Sequence
from decimal import Decimal
from functools import lru_cache
from numbers import Complex, Integral, Real
from typing import Any

import numpy as np

FEW_LEVELS = 32
_ISO_DATE = re.compile(
    r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,9})?)?(Z|[-+]\d\d(:?\d\d)?)?)?", re.ASCII
)
_NUMERAL = re.compile(r"\s*[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,3})?\s*")
_TICKS_PER_SECOND = {
    unit: 1000**power for power, unit in enumerate(("s", "ms", "us", "ns", "ps", "fs", "as"))
}


@lru_cache(maxsize=256)
def kind_of(cell_type: type) -> str:
    """A kind of column, or "missing", "complex" or "unsupported"."""
    # pandas is optional, so its types are known by name.
    if cell_type.__name__ in ("NoneType", "NAType", "NaTType", "MaskedConstant"):
        return "missing"
    if issubclass(cell_type, str | bytes):
        return "category"
    if issubclass(cell_type, dt.date | np.datetime64) or cell_type.__name__ == "Period":
        return "datetime"
    # Before numbers, because NumPy counts timedelta64 among its integers.
    if issubclass(cell_type, dt.timedelta | dt.time | np.timedelta64):
        return "duration"
    if issubclass(cell_type, Real | Decimal | np.bool_):
        return "number"
    if issubclass(cell_type, Complex):
        return "complex"
    # Enums, UUIDs and intervals define their own text. The default repr holds a memory address.
    has_text = any("__str__" in vars(b) or "__repr__" in vars(b) for b in cell_type.__mro__[:-1])
    if not has_text or issubclass(cell_type, Collection) or "__call__" in dir(cell_type):
        return "unsupported"
    return "category"


def is_missing(cell: Any) -> bool:
    return kind_of(cell.__class__) == "missing" or bool(cell != cell)


def is_infinite(cell: Any) -> bool:
    return isinstance(cell, float | np.floating | Decimal) and cell in (math.inf, -math.inf)


def canonical_text(cell: Any) -> str:
    """One text for equal values, whatever their type: 1, 1.0 and True all read "1"."""
    if isinstance(cell, str):
        return str.__str__(cell)  # A subclass may print something other than its value.
    if isinstance(cell, bytes):
        return cell.decode("utf-8", "backslashreplace")
    kind = kind_of(cell.__class__)
    if kind == "number":
        whole = isinstance(cell, Integral) or (not is_infinite(cell) and cell == int(cell))
        return str(int(cell)) if whole else repr(float(cell))
    if kind == "datetime":
        return str(np.datetime_as_string(_in_ticks(np.asarray(numpy_time(cell)))[0], unit="auto"))
    if kind == "duration":
        return canonical_text(seconds(np.array([numpy_time(cell)]))[0]) + "s"
    return str(cell)


def is_numeral(text: str) -> bool:
    return len(text) < 400 and bool(_NUMERAL.fullmatch(text))


def as_number(text: str) -> str | None:
    """The canonical text of the number written in `text`, if any. "inf" and "nan" are words."""
    return canonical_text(Decimal(text)) if is_numeral(text) else None


def as_date(cell: Any) -> np.datetime64 | None:
    """The instant of a date, or of one written as in ISO 8601; None for any other cell."""
    if kind_of(cell.__class__) == "datetime":
        return numpy_time(cell)
    if not isinstance(cell, str) or not (match := _ISO_DATE.fullmatch(cell)):
        return None
    try:
        moment = numpy_time(dt.datetime.fromisoformat(cell))
    except (ValueError, OverflowError):  # such as 30 February
        return None
    nanoseconds = int((match[3] or "").ljust(10, "0")[7:])  # Python drops them.
    is_exact = not nanoseconds or not "1678" <= cell < "2262"  # the range of that unit
    return moment if is_exact else moment + np.timedelta64(nanoseconds, "ns")


def numpy_time(cell: Any) -> Any:
    """Any date or duration as a NumPy scalar in UTC; a time of day counts from midnight."""
    cell = getattr(cell, "start_time", cell)  # A pandas Period.
    if hasattr(cell, "asm8"):  # pandas keeps nanoseconds, which the standard library would drop.
        return cell.asm8
    if isinstance(cell, dt.datetime):
        return np.datetime64(cell.replace(tzinfo=None) - (cell.utcoffset() or dt.timedelta()))
    if isinstance(cell, dt.date):
        return np.datetime64(cell)
    if isinstance(cell, dt.time):
        cell = dt.datetime.combine(dt.date.min, cell, tzinfo=None) - dt.datetime.min
    return np.timedelta64(cell) if isinstance(cell, dt.timedelta) else cell


def seconds(times: np.ndarray) -> np.ndarray:
    """float64 seconds for a 1-D array of dates (since 1970) or durations with none missing."""
    if times.dtype == object:
        # Unit by unit: a common unit of nanoseconds would overflow for distant dates.
        scalars = [numpy_time(cell) for cell in times]
        result = np.empty(len(scalars))
        for dtype in {scalar.dtype for scalar in scalars}:
            rows = [row for row, scalar in enumerate(scalars) if scalar.dtype == dtype]
            result[rows] = seconds(np.array([scalars[row] for row in rows], dtype))
        return result
    times, per_second = _in_ticks(times)
    ticks = times.astype(np.int64)
    # Whole seconds are exact and the fraction is rounded once, so all units give the same result.
    fraction = np.fmod(ticks, per_second)
    return (ticks - fraction) // per_second + fraction / per_second


def _in_ticks(times: np.ndarray) -> tuple[np.ndarray, int]:
    """The same times in seconds or a finer unit, and how many of that unit make a second."""
    unit = np.datetime_data(times.dtype)[0]
    unit = unit if unit in _TICKS_PER_SECOND else "s"
    return times.astype(f"{times.dtype.kind}8[{unit}]", copy=False), _TICKS_PER_SECOND[unit]


def object_array(cells: Collection[Any]) -> np.ndarray:
    """A 1-D array of exactly these objects; `np.array` would look inside them."""
    return np.fromiter(cells, object, len(cells))


def show(texts: Sequence[str], limit: int = 5) -> str:
    """A few values, for a message."""
    shown = [repr(text if len(text) <= 60 else text[:57] + "...") for text in texts[:limit]]
    return ", ".join(shown) + (", ..." if len(texts) > limit else "")
