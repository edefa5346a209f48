"""Encoded values of which most are 0."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from tabdet.exact.compiler import kernel
from tabdet.memory import require_memory
from tabdet.parallel import workers
from tabdet.table import runs
from tabdet.table.matrix import Matrix, RowIndex, Values, dense

# A smaller or fuller table is quicker to work on in its dense form.
_FEWEST_CELLS, _CELLS_PER_ENTRY = 2**20, 8


class SparseMatrix(Matrix):
    """`csr` has float32 or float64 entries, in order and without repeats. It may be the user's."""

    def __init__(self, csr: sparse.csr_array) -> None:
        super().__init__()
        self.csr, self.shape = csr, csr.shape

    @classmethod
    def of(cls, data: Any) -> SparseMatrix:
        """From any sparse or dense array of real numbers."""
        csr = sparse.csr_array(data)
        n_given = data.nnz if sparse.issparse(data) else csr.nnz
        if not csr.has_canonical_format:
            csr = csr.copy()
            csr.sum_duplicates()
        if csr.nnz < n_given:
            csr = _without_repeats(data.tocoo())
        dtype = np.float32 if np.can_cast(csr.dtype, np.float32) else np.float64
        parts = csr.data.astype(dtype, copy=False), csr.indices, csr.indptr
        parts = tuple(np.require(part, requirements=["C", "W"]) for part in parts)
        return cls(sparse.csr_array(parts, csr.shape))

    @cached_property
    def csc(self) -> sparse.csc_array:
        return self.csr.tocsc()

    def only(self, columns: Iterable[int]) -> SparseMatrix:
        return SparseMatrix(self.csr[:, np.fromiter(columns, np.intp)].sorted_indices())

    def with_columns(self, columns: Iterable[tuple[int, np.ndarray]]) -> SparseMatrix:
        order, new = np.arange(self.shape[1]), list[sparse.csr_array]()
        for at, column in columns:
            order[at] = self.shape[1] + len(new)
            new.append(sparse.csr_array(column[:, None]))
        return SparseMatrix(sparse.hstack([self.csr, *new], "csr")).only(order) if new else self

    def beside(self, chunks: Iterable[Tensor]) -> SparseMatrix:
        added = sparse.vstack([sparse.csr_array(chunk.numpy()) for chunk in chunks], "csr")
        return SparseMatrix.of(sparse.hstack([self.csr, added], "csr"))

    def ends(self) -> np.ndarray:
        both = np.repeat([[np.inf], [-np.inf]], self.shape[1], 1)
        n_entries = np.zeros(self.shape[1], np.int64)
        _ends_kernel(self.csr.data, self.csr.indices, *both, n_entries)
        has_zero = n_entries < len(self)
        return np.where(has_zero, [np.minimum(both[0], 0.0), np.maximum(both[1], 0.0)], both)

    def dense(self) -> Tensor:
        return torch.from_numpy(as_dense(self.csr, "X"))

    def _column(self, at: int, rows: RowIndex) -> np.ndarray:
        csc, column = self.csc, np.zeros(len(self), self.csr.dtype)
        own = slice(*csc.indptr[at : at + 2])
        column[csc.indices[own]] = csc.data[own]
        return column[rows]

    def _take(self, rows: RowIndex) -> SparseMatrix:
        return SparseMatrix(self.csr[rows])


class SparseColumns(Sequence[np.ndarray]):
    """A sample as `quantiles.sampled_columns` gives it, of which each column is made when read."""

    def __init__(self, matrix: SparseMatrix) -> None:
        self.matrix = matrix

    def __len__(self) -> int:
        return self.matrix.shape[1]

    def __getitem__(self, at: Any) -> Any:
        return self.matrix[:, range(len(self))[at]].numpy()

    @cached_property
    def runs(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each column's distinct values in ascending order, column after column; how many rows
        have each; and where each column starts. Missing values are left out."""
        n_rows, n_columns = self.matrix.shape
        # One more entry in each column stands for all of its zeros.
        csc = sparse.vstack([self.matrix.csr, np.ones((1, n_columns), np.float32)], "csr").tocsc()
        ordered, starts = csc.data, csc.indptr
        ordered[starts[1:] - 1] = 0.0
        for start, stop in pairwise(starts.tolist()):
            ordered[start:stop].sort()
        is_new = runs.starts(ordered)
        is_new[starts[:-1]] = True
        firsts = np.flatnonzero(is_new).astype(starts.dtype)
        values, counts = ordered[firsts], np.diff(firsts, append=starts[-1])
        counts[values == 0] += n_rows - np.diff(starts)
        is_kept = (counts > 0) & (values == values)
        return values[is_kept], counts[is_kept], np.searchsorted(firsts[is_kept], starts)


@kernel
def _ends_kernel(
    entries: np.ndarray, columns: np.ndarray, lows: np.ndarray, highs: np.ndarray, sizes: np.ndarray
) -> None:
    for i in range(len(entries)):
        entry, at = np.float64(entries[i]), np.uint64(columns[i])
        lows[at] = entry if entry < lows[at] else lows[at]
        highs[at] = entry if entry > highs[at] else highs[at]
        sizes[at] += 1


def _without_repeats(coo: Any) -> sparse.csr_array:
    """Entries of one cell are added in their order, as `toarray` does and `tocsr` does not."""
    cells, index = np.unique(coo.row.astype(np.int64) * coo.shape[1] + coo.col, return_inverse=True)
    totals = np.zeros(len(cells), coo.dtype)
    np.add.at(totals, index, coo.data)
    return sparse.csr_array((totals, np.divmod(cells, coo.shape[1])), coo.shape)


def stays_sparse(data: Any) -> bool:
    n_cells = math.prod(data.shape)
    is_real = data.ndim == 2 and data.dtype.kind in "biuf" and data.dtype.itemsize <= 8
    return is_real and n_cells >= _FEWEST_CELLS and data.nnz * _CELLS_PER_ENTRY <= n_cells


def as_dense(data: Any, argument: str) -> np.ndarray:
    n_bytes = math.prod(data.shape) * max(4, data.dtype.itemsize)
    advice = "Only boosting keeps it sparse. Or use fewer columns."
    require_memory(n_bytes, f"As a dense table, {argument}", advice)
    return data.toarray()


def as_sparse(values: Values) -> SparseMatrix:
    if isinstance(values, SparseMatrix):
        return values
    return SparseMatrix.of(dense(values).numpy())


def gathered(rows: Values) -> Values:
    """Every worker's rows, in order of rank. They are sparse if those of any worker are."""
    if workers.alone():
        return rows
    parts = workers.gather(rows.csr if isinstance(rows, SparseMatrix) else np.asarray(rows))
    if any(map(sparse.issparse, parts)):
        return SparseMatrix.of(sparse.vstack(list(map(sparse.csr_array, parts)), "csr"))
    return torch.from_numpy(np.concatenate(parts))
