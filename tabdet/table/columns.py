"""Any container to columns. With `series` and `python_rows`, all that tells containers apart."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from os import PathLike
from typing import Any

import narwhals as nw
import numpy as np
import torch
from narwhals import dependencies as libraries
from scipy import sparse

from tabdet.parallel import threads, workers
from tabdet.table import cells, python_rows, records
from tabdet.table.coded import Coded
from tabdet.table.column import Column, checked_column, infinity
from tabdet.table.matrix import Matrix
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
from tabdet.table.sparse_matrix import SparseMatrix, as_dense, stays_sparse
from tabdet.table.stored_matrix import StoredColumn, StoredMatrix

_CELLS_PER_CHECK = 2**19


@dataclass(frozen=True, eq=False)
class Frame:
    """A minimal data frame, for when neither pandas nor polars may be installed."""

    arrays: dict[str, Any]  # NumPy's, series, or those of a large file: `StoredColumn` and `Coded`

    @property
    def columns(self) -> list[str]:
        return list(self.arrays)

    @property
    def shape(self) -> tuple[int, int]:
        return len(next(iter(self.arrays.values()), ())), len(self.arrays)

    def __getitem__(self, rows: Any) -> Frame:
        return Frame({name: take_rows(own, rows) for name, own in self.arrays.items()})


@dataclass(frozen=True, eq=False)
class Remainder:
    """A table without some of its columns. Read as `Columns`, the others keep their labels."""

    data: Any
    places: Sequence[int]  # of its columns in the whole table


class Columns:
    """A table or a single column in any container. Only the columns asked for are read."""

    def __init__(self, data: Any, argument: str) -> None:
        self.argument = argument
        self.names: tuple[str, ...] | None = None
        self._places: Sequence[int] | None = None
        if isinstance(data, str) and argument != "X":
            raise ValueError(named_column(argument, data))
        if isinstance(data, Remainder):
            data, self._places = data.data, data.places
        self._data = data = _unwrap(data, argument)
        self._sparse: SparseMatrix | None = None
        if sparse.issparse(data) and stays_sparse(data):
            self._sparse = SparseMatrix.of(data)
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
        return f"column {self.name_of(position)!r} of {self.argument}"

    def name_of(self, position: int) -> str | int:
        """As the user knows the column: by its name, or else by its position in their table."""
        if self.names:
            return self.names[position]
        return position if self._places is None else self._places[position]

    def read(self, position: int = 0, keep: np.ndarray | None = None) -> Column:
        """One column of the rows in `keep`. Infinity and cells with no meaning are refused."""
        declared, order = False, tuple[str, ...]()
        data = self._dense() if self._sparse is None else self._sparse[:, position].numpy()
        if isinstance(data, Frame) and self.names:
            data = data.arrays[self.names[position]]
        if isinstance(data, Coded):
            return (data if keep is None else data[keep]).column(self.label(position))
        data = np.asarray(data) if isinstance(data, StoredColumn) else data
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
        return replace(checked_column(self.label(position), values, present, declared), order=order)

    def read_all(self, keep: np.ndarray | None = None) -> list[Column]:
        n_columns = 1 if len(self.shape) == 1 else self.shape[1]
        return [self.read(position, keep) for position in range(n_columns)]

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
        step = 1 + _CELLS_PER_CHECK // data.shape[1]  # The temporary stays in the cache.

        def first_infinite(start: int, stop: int) -> list[int]:
            blocks = (np.isinf(data[at : at + step]) for at in range(start, stop, step))
            return next(([int(own.any(0).argmax())] for own in blocks if own.any()), [])

        if found := list(chain(*threads.over_ranges(first_infinite, len(data), 4 * step))):
            raise infinity(self.label(found[0]))
        return data

    def compact(
        self, sources: Sequence[int], keep: np.ndarray | None = None
    ) -> tuple[Matrix, np.ndarray] | None:
        """These columns of a table that is sparse or on disk; else None. The second result says
        which hold their numbers already. The others only keep a place."""
        matrix: Matrix
        if self._sparse is not None:
            matrix, is_ready = self._sparse, np.ones(len(sources), bool)
            matrix = matrix if keep is None else matrix[keep]
        elif isinstance(self._data, Frame) and keep is None:
            given = list(self._data.arrays.values())
            stored = [own.codes if isinstance(own, Coded) else own for own in given]
            if not all(isinstance(own, StoredColumn) for own in stored):
                return None
            matrix = StoredMatrix(stored)
            is_ready = np.array([given[at].dtype.kind == "f" for at in sources])
        else:
            return None
        lowest, highest = matrix.ends()
        if (infinite := ((lowest == -np.inf) | (highest == np.inf))[sources]).any():
            raise infinity(self.label(sources[infinite.argmax()]))
        return matrix if sources == range(self.shape[1]) else matrix.only(sources), is_ready

    def copy(self) -> nw.DataFrame[Any] | np.ndarray:
        data = self._dense()
        if isinstance(data, Frame):
            return np.column_stack([cells.object_array(own) for own in data.arrays.values()])
        return data.copy() if self.names is None else nw.from_native(data, eager_only=True).clone()

    def _dense(self) -> Any:
        if sparse.issparse(self._data):
            self._data = as_dense(self._data, self.argument)
        return self._data


def named_column(argument: str, name: str) -> str:
    """The message for a column's name in the place of its values."""
    return (
        f"{argument} must have a value for each row, but is the text {name!r}. Pass the column "
        f"itself, as in table[{name!r}]."
    )


def open_table(X: Any) -> Columns:
    """X as columns, once its shape is known to be right."""
    if isinstance(X, str | PathLike):
        raise ValueError(
            f"X is the path {str(X)!r}, which only an estimator's fit and predictions take. "
            "Read the table first."
        )
    table = Columns(X, "X")
    # The wording is scikit-learn's where its estimator checks look for it.
    if len(table.shape) != 2:
        found = f"shape {table.shape}" if table.shape else f"type {type(X).__name__}"
        advice = " For one row of a pandas frame, pass X.iloc[[i]]." * hasattr(X, "iloc")
        raise ValueError(
            f"X must be a 2-D array, a list of equally long rows or an eager data frame, but has "
            f"{found}. Reshape your data: X.reshape(-1, 1) is one column, X.reshape(1, -1) one row."
            + advice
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
    if isinstance(data, np.ndarray | Frame | Coded | StoredColumn) or is_polars(data):
        return data[rows]
    if is_arrow(data):
        data = without_runs(data)
    return data.take(rows) if hasattr(data, "take") else np.asarray(data)[rows]


def as_table(data: Any) -> Any:
    """Python's own containers as an array or a `Frame`, which keep their columns without rows."""
    return _unwrap(data, "X") if isinstance(data, list | tuple | Mapping) else data


def drop_columns(data: Any, positions: Collection[int]) -> Remainder:
    """A table without the columns at these positions."""
    table = open_table(data)
    data, kept = table._data, [at for at in range(table.shape[1]) if at not in positions]
    if sparse.issparse(data):
        data = data.tocsr()[:, kept]
    elif isinstance(data, Frame):
        data = Frame({data.columns[at]: data.arrays[data.columns[at]] for at in kept})
    elif is_arrow(data):
        data = data.select(kept)
    else:
        data = data.iloc[:, kept] if hasattr(data, "iloc") else data[:, kept]
    return Remainder(data, kept)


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
    if isinstance(data, Frame | Coded):
        return data
    if is_polars(data) or is_arrow(data) or sparse.issparse(data):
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
