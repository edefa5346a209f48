"""Filling the missing cells of a user's table with estimates, decoded to each column's type."""

from __future__ import annotations

import datetime as dt
from contextlib import suppress
from decimal import Decimal
from numbers import Integral
from typing import Any

import narwhals as nw
import numpy as np

from tabdet.table.cells import as_number
from tabdet.table.column import Column
from tabdet.table.columns import open_table
from tabdet.table.levels import is_named
from tabdet.table.schema import Schema

_EPOCH = dt.datetime(1970, 1, 1)


def fill_gaps(X: Any, schema: Schema, estimates: np.ndarray) -> Any:
    """A copy of X. A gap stays if the column held no value at fit, or the estimate has no name."""
    table = open_table(X)
    result: Any = table.copy()
    is_array = isinstance(result, np.ndarray)
    for position, source in enumerate(schema.positions_in(X)):
        column, kind, levels = table.read(source), schema.kinds[position], schema.levels[position]
        rows, own = np.flatnonzero(~column.present), estimates[:, position]
        if kind == "category":  # An ordered level is estimated as a number.
            own = own.round().clip(0, max(0, len(levels) - 1)).astype(int)
            rows = rows[np.array([*map(is_named, levels), False])[own[rows]]]
        if not len(rows) or position in schema.blank:
            continue
        values, series = own[rows].tolist(), None if is_array else result[:, source]
        example = _example(column, series)
        if kind == "category":
            cells = _levels(column, levels, values, example)
        else:
            cells = [_FORMS[kind](value, example) for value in values]
        if series is not None:
            result = result.with_columns(_filled(series, rows.tolist(), cells))
            continue
        if result.dtype.kind == "f" and not all(isinstance(c, float | int) for c in cells):
            result = result.astype(object)
        result[rows, source] = cells
    return result if is_array else result.to_native()


def _example(column: Column, series: Any) -> Any:
    """A sample cell that shows the column's Python type and time zone."""
    if len(column.values):
        return column.values[0] if series is None else series[int(column.present.argmax())]
    dtype = getattr(series, "dtype", nw.Unknown())
    if isinstance(dtype, nw.Datetime):
        return _EPOCH.replace(tzinfo=dt.UTC if dtype.time_zone else None)
    if isinstance(dtype, nw.Decimal):
        return Decimal(1).scaleb(-getattr(dtype, "scale", 0))
    if dtype.is_integer():
        return 0
    examples = [(nw.Boolean, False), (nw.Date, _EPOCH.date()), (nw.Time, _EPOCH.time())]
    return next((cell for kind, cell in examples if dtype == kind), None)


def _levels(column: Column, levels: tuple[str, ...], codes: list[int], example: Any) -> list[Any]:
    """Decode levels to the values that the column uses for them; else to numbers or text."""
    texts, indices = column.factorize()
    firsts = np.unique(indices, return_index=True)[1]
    by_text = dict(zip(texts, column.values[firsts], strict=True))
    for text in {levels[code] for code in codes} - set(by_text):
        is_number = column.kinds <= {"number"} and as_number(text) == text
        by_text[text] = _number(Decimal(text), example) if is_number else text
    cells = [by_text[levels[code]] for code in codes]
    return [cell.item() if isinstance(cell, np.number | np.bool_) else cell for cell in cells]


def _number(value: Any, example: Any) -> Any:
    if isinstance(example, bool | np.bool_):
        return value >= 0.5
    if isinstance(example, Decimal):
        return Decimal(value).quantize(example)
    return round(value) if isinstance(example, Integral) else float(value)


def _date(seconds: float, example: Any) -> Any:
    moment = _EPOCH + dt.timedelta(seconds=seconds)
    if isinstance(example, str):
        has_time = len(example) > len("2024-12-31")
        return moment.isoformat(" ", "seconds") if has_time else str(_date(seconds, _EPOCH.date()))
    if isinstance(example, np.datetime64):
        return np.datetime64(moment).astype(example.dtype)
    if hasattr(example, "freq") and hasattr(example, "start_time"):  # a pandas Period
        return type(example)(moment, example.freq)
    if type(example) is dt.date:
        return (moment + dt.timedelta(hours=12)).date()
    zone = getattr(example, "tzinfo", None)
    return moment.replace(tzinfo=dt.UTC).astimezone(zone) if zone else moment


def _duration(seconds: float, example: Any) -> Any:
    span = dt.timedelta(seconds=seconds)
    return (_EPOCH + span).time() if isinstance(example, dt.time) else span


_FORMS = {"number": _number, "datetime": _date, "duration": _duration}


def _filled(series: nw.Series[Any], rows: list[int], cells: list[Any]) -> nw.Series[Any]:
    dtype, backend = series.dtype, series.implementation
    has_text = any(isinstance(cell, str) for cell in cells)
    is_typed = not has_text and (dtype.is_temporal() or dtype.is_numeric() or dtype == nw.Boolean)
    if is_typed:
        with suppress(NotImplementedError):  # Arrow has no such kernel for durations.
            return series.scatter(rows, nw.new_series(series.name, cells, dtype, backend=backend))
    levels = getattr(series.to_native().dtype, "categories", ()) if backend.is_pandas() else ()
    levels = dtype.categories if isinstance(dtype, nw.Enum) else levels
    if set(cells) <= set(levels) or (dtype == nw.String and has_text):
        with suppress(NotImplementedError):  # Early narwhals fails on Arrow's large strings.
            return series.scatter(rows, cells)
    # The dtype may not hold the cells: a column of gaps has none, and categories are a fixed set.
    values = series.to_list()
    for row, cell in zip(rows, cells, strict=True):
        values[row] = cell
    filled = nw.new_series(series.name, values, dtype if is_typed else None, backend=backend)
    return filled.cast(nw.Categorical) if dtype in (nw.Categorical, nw.Enum) else filled
