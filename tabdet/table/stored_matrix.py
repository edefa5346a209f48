"""Columns that lie in a temporary file, for tables that are too large to hold.

They are read and not mapped, so they take no memory beyond the system's cache. The system removes
the file when the process ends, however it ends.
"""

from __future__ import annotations

import shutil
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tabdet import progress
from tabdet.memory import mapped
from tabdet.table.matrix import ALL, Matrix, RowIndex, spans

_ROWS_PER_READ = 2**20  # Larger arrays would be fresh memory each time, which is slow to fill.


class _Piece(NamedTuple):
    place: int  # in the file
    length: int
    dtype: np.dtype


class Store:
    def __init__(self) -> None:
        self._file, self._lock = tempfile.TemporaryFile(), threading.Lock()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def write(self, cells: np.ndarray) -> _Piece:
        _require_disk(cells.nbytes)
        with self._lock:
            place = self._file.seek(0, 2)
            self._file.write(np.ascontiguousarray(cells).view(np.uint8).data)
        return _Piece(place, len(cells), cells.dtype)

    def read(self, piece: _Piece, start: int, out: np.ndarray) -> None:
        cells = out if out.dtype == piece.dtype else np.empty(len(out), piece.dtype)
        with self._lock:
            self._file.seek(piece.place + start * piece.dtype.itemsize)
            self._file.readinto(cells.view(np.uint8).data)
        if cells is not out:
            out[:] = cells


class StoredColumn:
    """Acts as a 1-D array. Floats are kept as float32 wherever that loses nothing."""

    def __init__(self, store: Store, cells: np.ndarray | None = None) -> None:
        self.store, self._pieces = store, list[_Piece]()
        self.lowest, self.highest = np.inf, -np.inf  # of floats
        if cells is not None:
            self.append(cells)

    def append(self, cells: np.ndarray) -> None:
        if cells.dtype.kind == "f":
            with np.errstate(over="ignore"):
                narrow = cells.astype(np.float32, copy=False)
            is_exact = (narrow == cells).all() or np.array_equal(narrow, cells, equal_nan=True)
            cells = narrow if is_exact else cells
            self.lowest = min(self.lowest, float(np.fmin.reduce(cells, initial=np.inf)))
            self.highest = max(self.highest, float(np.fmax.reduce(cells, initial=-np.inf)))
        self._pieces.append(self.store.write(cells))

    @property
    def dtype(self) -> np.dtype:
        return np.result_type(*{piece.dtype for piece in self._pieces})

    def __len__(self) -> int:
        return sum(piece.length for piece in self._pieces)

    def __reduce__(self) -> Any:
        """Another process cannot open the file, so it gets the cells."""
        return np.asarray, (self[ALL],)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self[ALL], dtype)

    def __getitem__(self, rows: RowIndex) -> np.ndarray:
        if not isinstance(rows, slice):
            return self._pick(np.flatnonzero(rows) if rows.dtype == bool else rows)
        start, stop, _ = rows.indices(len(self))
        result, first = np.empty(max(0, stop - start), self.dtype), 0
        for piece in self._pieces:
            low, high = max(start, first), min(stop, first + piece.length)
            if low < high:
                self.store.read(piece, low - first, result[low - start : high - start])
            first += piece.length
        return result

    def _pick(self, rows: np.ndarray) -> np.ndarray:
        order, result = np.argsort(rows, kind="stable"), np.empty(len(rows), self.dtype)
        ordered = rows[order]
        for start in range(0, len(self), _ROWS_PER_READ):
            own = slice(*ordered.searchsorted([start, start + _ROWS_PER_READ]))
            result[order[own]] = self[start : start + _ROWS_PER_READ][ordered[own] - start]
        return result


class StoredMatrix(Matrix):
    """Like a table in memory, it is float32 only if no column has been encoded or added."""

    def __init__(self, columns: Sequence[StoredColumn], least: Any = np.float32) -> None:
        super().__init__()
        self.columns, self.store = tuple(columns), columns[0].store
        self.shape = len(columns[0]), len(columns)
        floats = {column.dtype for column in columns if column.dtype.kind == "f"}
        self.dtype = np.result_type(least, *floats)

    def tiles(self, columns: Sequence[int], title: str) -> Iterator[tuple[int, int, Tensor]]:
        """A pass over these columns: the first row, the index in `columns`, and cells (rows, 1)."""
        starts = range(0, len(self), _ROWS_PER_READ)
        for start, at in progress.counted([*product(starts, range(len(columns)))], title):
            cells = self.columns[columns[at]][start : start + _ROWS_PER_READ]
            yield start, at, torch.from_numpy(cells)[:, None]

    def only(self, columns: Iterable[int]) -> StoredMatrix:
        return StoredMatrix([self.columns[at] for at in columns], self.dtype)

    def with_columns(self, columns: Iterable[tuple[int, np.ndarray]]) -> StoredMatrix:
        new = {at: StoredColumn(self.store, cells) for at, cells in columns}
        merged = [new.get(at, own) for at, own in enumerate(self.columns)]
        return StoredMatrix(merged, np.float64) if new else self

    def beside(self, chunks: Iterable[Tensor]) -> StoredMatrix:
        added: list[StoredColumn] = []
        for chunk in chunks:
            added = added or [StoredColumn(self.store) for _ in range(chunk.shape[1])]
            for column, cells in zip(added, chunk.numpy().T, strict=True):
                column.append(cells)
        return StoredMatrix([*self.columns, *added], np.float64)

    def ends(self) -> np.ndarray:
        return np.array([(column.lowest, column.highest) for column in self.columns]).T

    def dense(self) -> Tensor:
        """By rows, in a mapped file of which the system keeps in memory what it can."""
        if not len(self):
            return self._take(ALL)
        _require_disk(len(self) * self.shape[1] * self.dtype.itemsize)
        with tempfile.TemporaryFile() as file:
            for rows in progress.counted(list(spans(*self.shape)), "Copying rows"):
                file.write(self._take(rows).numpy().data)
            file.flush()
            return torch.from_numpy(mapped(file, self.dtype).reshape(self.shape))

    def _column(self, at: int, rows: RowIndex) -> np.ndarray:
        return self.columns[at][rows].astype(self.dtype, copy=False)

    def _take(self, rows: RowIndex) -> Tensor:
        is_a_pass = not isinstance(rows, slice)
        columns = progress.counted(self.columns, "Sampling rows") if is_a_pass else self.columns
        by_column = np.array([column[rows] for column in columns], self.dtype)
        return torch.from_numpy(by_column).T.contiguous()


def _require_disk(n_bytes: int) -> None:
    if n_bytes > shutil.disk_usage(folder := tempfile.gettempdir()).free:
        raise OSError(
            f"A large table is kept in a temporary file, and {folder} has no room for it. "
            "Set TMPDIR to a folder on a larger disk."
        )
