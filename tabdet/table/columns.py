"""Any container to columns. With `series` and `python_rows`, all that tells containers apart."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import narwhals as nw
import numpy as np
import torch
from narwhals import dependencies as libraries
from scipy import sparse

from tabdet.memory import require_memory
from tabdet.parallel import workers
from tabdet.table import cells, python_rows, records
from tabdet.table.series import (
    declared_order,
    is_arrow,
    is_polars,
    is_series,
    names_of,
    read_series,
    series_at,
    without_runs,
)


@dataclass(frozen=True, eq=False)
class Column:
    """The values of one column, independent of the container they came in."""

    label: str  # What messages call it.
    values: np.ndarray  # The cells that are not missing.
    present: np.ndarray  # (rows,) bool: the rows that `values` came from.
    kinds: frozenset[str]  # The kinds among `values`; empty if there is no value.
    declared: bool  # It had a categorical dtype.
    order: tuple[str, ...] = ()  # The canonical texts of that dtype's levels, if it is ordered.

    @classmethod
    def of_texts(cls, label: str, texts: Sequence[str]) -> Column:
        present = np.ones(len(texts), bool)
        return cls(label, cells.object_array(texts), present, frozenset(["category"]), False)

    @property
    def n_missing(self) -> int:
        return len(self.present) - len(self.values)

    def numbers(self) -> np.ndarray:
        """(rows,) float64, NaN where missing. The column must hold one kind, other than text."""
        if self.kinds & {"datetime", "duration"}:
            return self.spread(cells.seconds(self.values))
        try:
            with np.errstate(over="ignore"):
                numbers = self.values.astype(np.float64, copy=False)
            if np.can_cast(self.values.dtype, np.float64) or np.isfinite(numbers).all():
                return self.spread(numbers)
        except OverflowError:
            pass
        raise ValueError(f"Found a number too large for float64 in {self.label}.")

    def as_dates(self, drop_others: bool = False) -> Column:
        """A column of dates if all its text is ISO dates or empty, and else this very column."""
        if "category" not in self.kinds:
            return self
        cells_in_rows, dates = self.values.tolist(), {}
        for cell in cells_in_rows:
            if cell not in dates:
                dates[cell] = cells.as_date(cell)
                if dates[cell] is None and cell != "" and not drop_others:
                    return self
        values, present = cells.object_array([dates[c] for c in cells_in_rows]), self.present.copy()
        present[present] = is_date = np.array([each is not None for each in values], bool)
        kinds = frozenset(["datetime"] if is_date.any() else [])
        return replace(self, values=values[is_date], present=present, kinds=kinds)

    def factorize(self) -> tuple[list[str], np.ndarray]:
        """Distinct canonical texts in no set order, and the index among them of each value."""
        if self.values.dtype != object and self.values.dtype.kind != "U":
            distinct, codes = np.unique(self.values, return_inverse=True)
            return [cells.canonical_text(cell) for cell in distinct], codes
        texts = [c if type(c) is str else cells.canonical_text(c) for c in self.values.tolist()]
        index = {text: code for code, text in enumerate(dict.fromkeys(texts))}
        return list(index), np.fromiter(map(index.__getitem__, texts), np.intp, len(texts))

    def spread(self, per_value: np.ndarray) -> np.ndarray:
        """Expand an array aligned with `values` to all rows, with NaN where missing."""
        if not self.n_missing:
            return per_value
        per_row = np.full(len(self.present), np.nan)
        per_row[self.present] = per_value
        return per_row

    def examples(self, other_than: str = "") -> str:
        """Some of the values that are not of a given kind, for a message."""
        odd = [cell for cell in self.values if cells.kind_of(cell.__class__) != other_than][:100]
        return cells.show(sorted({cells.canonical_text(cell) for cell in odd}))


@dataclass(frozen=True, eq=False)
class Frame:
    """A minimal data frame, for when neither pandas nor polars may be installed."""

    arrays: dict[str, Any]  # NumPy's, or series

    @property
    def columns(self) -> list[str]:
        return list(self.arrays)

    @property
    def shape(self) -> tuple[int, int]:
        return len(next(iter(self.arrays.values()), ())), len(self.arrays)

    def __getitem__(self, rows: Any) -> Frame:
        return Frame({name: take_rows(own, rows) for name, own in self.arrays.items()})


class Columns:
    """A table or a single column in any container. Only the columns asked for are read."""

    def __init__(self, data: Any, argument: str) -> None:
        self.argument = argument
        self.names: tuple[str, ...] | None = None
        self._data = data = _unwrap(data, argument)
        if isinstance(data, np.ndarray) or sparse.issparse(data):
            self.shape: tuple[int, ...] = data.shape
        elif is_series(data):
            self.shape = (len(data),)
        else:
            self.shape = data.shape
            self.names = names_of(data)

    def label(self, position: int) -> str:
        if len(self.shape) == 1:
            return self.argument
        return f"column {self.names[position] if self.names else position!r} of {self.argument}"

    def read(self, position: int = 0, keep: np.ndarray | None = None) -> Column:
        """One column of the rows in `keep`. Infinity and cells with no meaning are refused."""
        data, declared, order = self._dense(), False, ()  # type: Any, bool, tuple[str, ...]
        if isinstance(data, Frame) and self.names:
            data = data.arrays[self.names[position]]
        if isinstance(data, np.ndarray):
            part = data if data.ndim == 1 else data[:, position]
            values, present = np.asarray(part), ~np.ma.getmaskarray(part)
            values = values if present.all() else values[present]
        else:
            series = series_at(data, position)
            values, present, declared = read_series(series)
            order = declared_order(series) if declared else ()
        if keep is not None:
            values, present = values[keep[present]], present[keep]
        return replace(_column(self.label(position), values, present, declared), order=order)

    def rows(self, positions: Sequence[int]) -> Sequence[Sequence[Any]]:
        """These columns' cells, unchecked. Some may be `python_rows.UNREAD`, and need `read`."""
        data = self._dense()
        if isinstance(data, Frame):
            arrays = list(data.arrays.values())
            return python_rows.of_columns([arrays[at] for at in positions])
        return python_rows.of_table(data, positions)

    def matrix(self, keep: np.ndarray | None = None) -> np.ndarray | None:
        """A plain 2-D array of numbers as C-ordered floats, uncopied if possible; else None."""
        data = self._dense()
        if type(data) is not np.ndarray or data.dtype.kind not in "biuf" or data.itemsize > 8:
            return None
        if keep is not None:
            data = np.ascontiguousarray(data[keep], np.float64)
        elif not (data.flags.carray and data.dtype in (np.float64, np.float32)):
            data = np.array(data, np.float64, order="C")
        step = 1 + 65536 // data.shape[1]  # Blocks keep the temporary small and in cache.
        for start in range(0, len(data), step):
            infinite = np.isinf(data[start : start + step])
            if infinite.any():
                raise _infinity(self.label(int(infinite.any(axis=0).argmax())))
        return data

    def copy(self) -> nw.DataFrame[Any] | np.ndarray:
        data = self._dense()
        if isinstance(data, Frame):
            return np.column_stack([cells.object_array(own) for own in data.arrays.values()])
        return data.copy() if self.names is None else nw.from_native(data, eager_only=True).clone()

    def _dense(self) -> Any:
        if sparse.issparse(self._data):
            n_bytes = math.prod(self.shape) * max(4, self._data.dtype.itemsize)
            require_memory(n_bytes, f"As a dense table, {self.argument}", "Use fewer columns.")
            self._data = self._data.toarray()
        return self._data


def open_table(X: Any) -> Columns:
    """X as columns, once its shape is known to be right."""
    table = Columns(X, "X")
    # The wording is scikit-learn's where its estimator checks look for it.
    if len(table.shape) != 2:
        found = f"shape {table.shape}" if table.shape else f"type {type(X).__name__}"
        raise ValueError(
            f"X must be a 2-D array, a list of equally long rows or an eager data frame, but has "
            f"{found}. Reshape your data: X.reshape(-1, 1) is one column, X.reshape(1, -1) one row."
        )
    for size, noun in zip(table.shape, ("sample", "feature"), strict=True):
        if size == 0 and (noun == "feature" or workers.alone()):  # A worker may hold no row.
            raise ValueError(
                f"X has 0 {noun}(s) (shape={table.shape}) while a minimum of 1 is required."
            )
    return table


def count_rows(X: Any) -> int:
    """The number of rows of X, which must be 2-D with at least one row and one column."""
    return open_table(X).shape[0]


def take_rows(data: Any, rows: np.ndarray) -> Any:
    """The rows at these positions, in the same type of container."""
    if data is None:
        return None
    if isinstance(data, Mapping) and not sparse.issparse(data):
        if records.is_row(data):
            return {name: [cell] * len(rows) for name, cell in data.items()}
        return {name: take_rows(own, rows) for name, own in data.items()}
    if records.are_records(data):  # With all keys, which these rows alone may lack.
        columns = take_rows(records.to_columns(data), rows)
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    if isinstance(data, list | tuple):
        return type(data)(data[row] for row in rows)
    if isinstance(data, torch.Tensor):
        return data.index_select(0, torch.tensor(np.ascontiguousarray(rows), device=data.device))
    if sparse.issparse(data):
        return data.tocsr()[rows].asformat(data.format)
    if isinstance(data, np.ndarray | Frame) or is_polars(data):
        return data[rows]
    if is_arrow(data):
        data = without_runs(data)
    return data.take(rows) if hasattr(data, "take") else np.asarray(data)[rows]


def as_table(data: Any) -> Any:
    """Python's own containers as an array or a `Frame`, which keep their columns without rows."""
    return _unwrap(data, "X") if isinstance(data, list | tuple | Mapping) else data


def drop_columns(data: Any, positions: Collection[int]) -> Any:
    """A table without the columns at these positions."""
    table = open_table(data)
    data, kept = table._dense(), [at for at in range(table.shape[1]) if at not in positions]
    if isinstance(data, Frame):
        return Frame({data.columns[at]: data.arrays[data.columns[at]] for at in kept})
    if is_arrow(data):
        return data.select(kept)
    return data.iloc[:, kept] if hasattr(data, "iloc") else data[:, kept]


def _unwrap(data: Any, argument: str) -> Any:
    """A frame, a series or a sparse matrix as it is, and anything else as a NumPy array."""
    if isinstance(data, np.ndarray):
        return data if np.ma.is_masked(data) else np.asarray(data)
    if isinstance(data, nw.DataFrame | nw.Series):
        return data.to_native()
    if isinstance(data, torch.Tensor):
        data = data.detach().to_dense()
        return (data.float() if data.dtype == torch.bfloat16 else data).numpy(force=True)
    if records.are_records(data):
        data = records.to_columns(data)
    if isinstance(data, Mapping) and not sparse.issparse(data):  # SciPy's DOK format is a dict.
        if argument == "X" and records.is_row(data):
            return Frame(records.row_to_columns(data))
        records.check_columns(data, argument)
        return Frame({str(name): _as_column(own, argument) for name, own in data.items()})
    if isinstance(data, list | tuple):
        # Without dtype=object, NumPy would turn numbers beside text into text and round big ints.
        # Inner arrays are taken apart first, or their nanosecond dates would become integers.
        try:
            return np.array([_take_apart(row) for row in data], dtype=object)
        except ValueError as error:
            raise ValueError(f"The rows of {argument} differ in shape.") from error
    if libraries.is_pandas_like_dataframe(data) or libraries.is_pandas_like_series(data):
        return data
    if is_polars(data) or is_arrow(data) or sparse.issparse(data) or isinstance(data, Frame):
        return data
    return np.asarray(data)


def _as_column(values: Any, argument: str) -> Any:
    is_list = isinstance(values, list | tuple)
    return cells.object_array(values) if is_list else _unwrap(values, argument)


def _take_apart(row: Any) -> Any:
    if not hasattr(row, "__array__") or isinstance(row, np.generic):
        return row
    row = np.asanyarray(row)
    return list(row) if row.ndim else row[()]


def _column(label: str, values: np.ndarray, present: np.ndarray, declared: bool) -> Column:
    """Drop what reads as missing from `values`, and find and check the kinds of the rest."""
    if values.dtype.kind in "ST":
        values = values.astype(object)
    is_object = values.dtype == object
    types = set(map(type, values)) if is_object else {values.dtype.type}
    _check_types(types, label)
    if is_object and types != {str}:
        missing = np.array([type(c) is not str and cells.is_missing(c) for c in values], bool)
    else:
        missing = np.isnan(values) if values.dtype.kind in "fmM" else np.zeros(0, bool)
    if missing.any():
        present[present] = ~missing
        values = values[~missing]
        types = set(map(type, values)) if is_object else types
    kinds = frozenset(map(cells.kind_of, types) if len(values) else ())
    if values.dtype.kind == "f" and np.isinf(values).any():
        raise _infinity(label)
    if is_object and "number" in kinds and any(map(cells.is_infinite, values)):
        raise _infinity(label)
    return Column(label, values, present, kinds, declared)


def _check_types(types: set[type], label: str) -> None:
    # The wording is scikit-learn's where its estimator checks look for it.
    for cell_type in sorted(types, key=str):
        if cells.kind_of(cell_type) == "complex":
            raise ValueError(f"Complex data not supported: found complex numbers in {label}.")
        if cells.kind_of(cell_type) == "unsupported":
            raise TypeError(
                f"Found a {cell_type.__name__} in {label}. Each value in this argument must be "
                "a string, a number, a date, a duration or missing."
            )


def _infinity(label: str) -> ValueError:
    return ValueError(f"Found infinity in {label}. Only finite values can be used.")
