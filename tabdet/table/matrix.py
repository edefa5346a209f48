"""Encoded values that are not one dense tensor, because they are sparse or lie on disk."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any, Self, TypeVar

import numpy as np
import torch
from torch import Tensor

ALL = slice(None)
RowIndex = slice | np.ndarray  # consecutive rows, indices or a mask
BINS_IN_A_FLOAT = 8  # by their bytes
_CELLS_PER_CHUNK = 2**22
_WIDE_ROW = 512


class Matrix(ABC):
    """It is indexed like a tensor (rows, columns), and never changes.

    One column or a list of them comes as a tensor. So do rows from disk, while sparse rows stay
    sparse.
    """

    shape: tuple[int, int]

    def __init__(self) -> None:
        self.memo: dict[Any, Any] = {}  # for results that take a pass over all cells

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> Any:
        rows, columns = index if isinstance(index, tuple) else (index, ALL)
        rows = rows.numpy() if isinstance(rows, Tensor) else rows
        if isinstance(columns, slice):
            every = range(self.shape[1])
            own = self if every[columns] == every else self.only(every[columns])
            return own if isinstance(rows, slice) and rows == ALL else own._take(rows)
        if np.ndim(columns) == 0:
            return torch.from_numpy(self._column(int(columns), rows))
        return torch.from_numpy(np.stack([self._column(int(at), rows) for at in columns], 1))

    @abstractmethod
    def only(self, columns: Iterable[int]) -> Self: ...

    @abstractmethod
    def with_columns(self, columns: Iterable[tuple[int, np.ndarray]]) -> Self:
        """With these positions replaced."""

    @abstractmethod
    def beside(self, chunks: Iterable[Tensor]) -> Self:
        """With more columns, which are given by consecutive rows."""

    @abstractmethod
    def ends(self) -> np.ndarray:
        """As the function `ends`."""

    @abstractmethod
    def dense(self) -> Tensor: ...

    @abstractmethod
    def _column(self, at: int, rows: RowIndex) -> np.ndarray: ...

    @abstractmethod
    def _take(self, rows: RowIndex) -> Values: ...


Values = Tensor | Matrix
Filled = TypeVar("Filled", bound=np.ndarray | Values)


def as_values(encoded: np.ndarray | Matrix) -> Values:
    return encoded if isinstance(encoded, Matrix) else torch.from_numpy(encoded)


def dense(values: Values) -> Tensor:
    return values.dense() if isinstance(values, Matrix) else values


def beside(values: Values, chunks: Iterable[Tensor]) -> Values:
    """See `Matrix.beside`."""
    if isinstance(values, Matrix):
        return values.beside(chunks)
    first, *others = chunks
    return torch.cat([values, torch.cat([first, *others]) if others else first], 1)


def with_columns(values: Filled, columns: Iterable[tuple[int, np.ndarray]]) -> Filled:
    """See `Matrix.with_columns`. An array or a tensor is changed in place."""
    if isinstance(values, Matrix):
        return values.with_columns(columns)
    for position, column in columns:
        np.asarray(values)[:, position] = column
    return values


def ends(values: Values) -> np.ndarray:
    """(2, columns): the least and the greatest value; inf and -inf where all are missing."""
    if isinstance(values, Matrix):
        return values.ends()
    cells, n_columns = values.numpy(), values.shape[1]
    # NumPy is slow along short rows, so several are taken as one.
    n_joined = max(1, _WIDE_ROW // n_columns)
    n_wide, n_left = divmod(len(cells), n_joined)
    wide, both = cells[n_left:].reshape(n_wide, n_joined * n_columns), []
    for choose, start in ((np.fmin, np.inf), (np.fmax, -np.inf)):
        found = choose.reduce(wide, initial=start).reshape(n_joined, n_columns)
        both.append(choose.reduce(np.concatenate([found, cells[:n_left]])))
    return np.stack(both).astype(np.float64)


def spans(n_rows: int, n_columns: int) -> Iterator[slice]:
    """Consecutive rows, few enough to hold that many columns of. There is at least one span."""
    step = max(1, _CELLS_PER_CHUNK // max(1, n_columns))
    return (slice(start, start + step) for start in range(0, max(1, n_rows), step))
