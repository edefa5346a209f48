"""A short table as rows of Python objects, taken in as few calls to its library as can be.

A cell is exactly the value that the table holds. Where a library might round it, fail or be slow,
it is `UNREAD`.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
from narwhals import dependencies as libraries

from tabdet.table.series import is_arrow, is_polars

UNREAD = object()
_MOST_CATEGORIES = 2000  # pandas makes an object of each, used or not.
_INTEGERS = [f"{sign}Int{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)]
_PLAIN_IN_POLARS = {*_INTEGERS, "Float32", "Float64", "Boolean", "Null"}
_PLAIN_IN_POLARS |= {"String", "Categorical", "Enum"}
_TIMES_IN_POLARS = {"Date", "Datetime", "Duration"}

Rows = Sequence[Sequence[Any]]


def of_table(data: Any, positions: Sequence[int]) -> Rows:
    if libraries.is_pandas_dataframe(data):
        return _of_pandas(data, positions)
    if is_polars(data):
        return _of_polars(data, positions)
    if is_arrow(data):
        columns = data.columns
        return _transposed([_of_arrow(columns[at]) for at in positions])
    if type(data) is np.ndarray:
        return _transposed([_of_array(data[:, at]) for at in positions])
    return _unread(len(data), len(positions)).tolist()


def of_columns(columns: Sequence[Any]) -> Rows:
    return _transposed([_of_array(column) for column in columns])


def _of_array(column: Any) -> Sequence[Any]:
    if type(column) is not np.ndarray:
        return [UNREAD] * len(column)
    # Python's own dates and durations have no nanoseconds.
    return list(column) if column.dtype.kind in "mM" else column.tolist()


def _of_pandas(frame: Any, positions: Sequence[int]) -> Rows:
    is_plain = list(map(_is_plain_in_pandas, frame.dtypes.tolist()))
    places = [place for place, at in enumerate(positions) if is_plain[at]]
    rows, taken = _unread(len(frame), len(positions)), [positions[place] for place in places]
    # A lone column is converted by way of NumPy, which turns dates into integers.
    if len(taken) > 1:
        with suppress(ValueError, OverflowError, NotImplementedError):  # a year beyond 9999
            if len(taken) == len(is_plain):
                rows[:] = frame.to_numpy(object)[:, taken]
            else:
                rows[:, places] = frame.take(taken, axis=1).to_numpy(object)
    return rows.tolist()


def _is_plain_in_pandas(dtype: Any) -> bool:
    if isinstance(dtype, np.dtype):
        return True
    if dtype.kind in "biufU":
        return not hasattr(dtype, "fill_value")  # A sparse column's is not rounded to its type.
    if dtype.name == "category":
        return len(dtype.categories) <= _MOST_CATEGORIES
    return dtype.name in ("str", "string") or hasattr(dtype, "tz")


def _of_polars(frame: Any, positions: Sequence[int]) -> Rows:
    types = [type(dtype).__name__ for dtype in frame.dtypes]
    if _PLAIN_IN_POLARS.issuperset(types):
        return [[row[at] for at in positions] for row in frame.rows()]

    def cells(at: int) -> Sequence[Any]:
        if types[at] in _TIMES_IN_POLARS:
            return _of_array(frame.to_series(at).to_numpy())
        is_plain = types[at] in _PLAIN_IN_POLARS
        return frame.to_series(at).to_list() if is_plain else [UNREAD] * len(frame)

    return _transposed(list(map(cells, positions)))


def _of_arrow(column: Any) -> Sequence[Any]:
    (plain, times), own = _arrow_types(), column.type
    if own.id in plain or (hasattr(own, "index_type") and own.value_type.id in plain):
        return column.to_pylist()
    if own.id in times:
        return _of_array(column.to_numpy(zero_copy_only=False))
    return [UNREAD] * len(column)


@cache
def _arrow_types() -> tuple[set[int], set[int]]:
    """The ids of those whose values are plain, and of dates and durations."""
    arrow = libraries.get_pyarrow()
    plain = [*_INTEGERS, "float32", "float64", "bool", "null", "string", "large_string"]
    times = "timestamp[s]", "date32", "date64", "duration[s]"
    plain_ids = {arrow.type_for_alias(name.lower()).id for name in plain}
    if hasattr(arrow, "string_view"):
        plain_ids.add(arrow.string_view().id)
    return plain_ids, {arrow.type_for_alias(name).id for name in times}


def _unread(n_rows: int, n_columns: int) -> np.ndarray:
    return np.full((n_rows, n_columns), UNREAD, object)


def _transposed(columns: Sequence[Sequence[Any]]) -> Rows:
    return list(zip(*columns, strict=True))
