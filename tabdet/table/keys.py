"""A key for each row, hashed from its content and independent of its position.

All sampling and shuffling of rows is done on keys, which is why row order cannot matter.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tabdet.exact import rng
from tabdet.exact.compiler import formula, kernel, use_kernels
from tabdet.exact.primitives import to_bits, where
from tabdet.exact.rng import mix
from tabdet.parallel import threads, workers
from tabdet.table.matrix import Matrix, Values, dense
from tabdet.table.rows import text_hashes
from tabdet.table.sparse_matrix import SparseMatrix
from tabdet.table.stored_matrix import StoredColumn, StoredMatrix

_MISSING_BITS = 0x7FF8000000000000
_ROWS_PER_THREAD = 2**14
_NO_CELLS = torch.empty(0, dtype=torch.float64)


class Content(NamedTuple):
    """Encoded values in a form that is equal only for equal rows."""

    hashes: Tensor  # (rows,): the exclusive or of the cells' hashes
    column: Callable[[int], Tensor]

    @classmethod
    def of(cls, values: Values, categories: Mapping[int, Callable[[], Tensor]] = {}) -> Content:
        """`categories` give the columns that stand in for those of `values`."""
        hashes = _joint_hashes(values, _salts("values", values.shape[1]))
        for at, read in categories.items():
            hashes ^= _column_hashes(values[:, at], at) ^ _column_hashes(read(), at)
        return cls(hashes, lambda at: categories[at]() if at in categories else values[:, at])

    def followed_by(self, other: Content) -> Content:
        hashes = torch.cat([self.hashes, other.hashes])
        return Content(hashes, lambda at: torch.cat([self.column(at), other.column(at)]))

    def hashes_without(self, columns: Sequence[int]) -> Tensor:
        hashes = self.hashes
        for at in columns:
            hashes = hashes ^ _column_hashes(self.column(at), at)
        return hashes


Parts = Mapping[str, Values | Content | None]  # named floats of shape (rows, any)


def row_keys(parts: Parts, groups: Tensor | None = None) -> Tensor:
    """Distinct int64 keys (rows,)."""
    hashes = row_hashes(parts, groups)
    return workers.among_equal_hashes(hashes, hashes, _tell_copies_apart)


def row_hashes(parts: Parts, groups: Tensor | None = None) -> Tensor:
    """As `row_keys`, but equal rows all get the key of the first."""
    hashes = None if groups is None else mix(groups)
    for name, cells in parts.items():
        if cells is None:
            continue
        if isinstance(cells, Matrix):
            cells = Content.of(cells)
        if hashes is None:
            n_rows = len(cells.hashes if isinstance(cells, Content) else cells)
            hashes = torch.from_numpy(np.zeros(n_rows, np.int64))
        if isinstance(cells, Content):
            hashes ^= cells.hashes
            cells = _NO_CELLS.expand(len(hashes), 0)
        _hash_into(hashes, cells, _salts(name, cells.shape[1]), mixes=True)
    assert hashes is not None
    return hashes


def level_hashes(codes: Tensor, levels: Sequence[str]) -> Tensor:
    """For a category's index, which depends on the other levels, a hash of its text."""
    index = np.nan_to_num(codes.numpy(), nan=len(levels)).astype(np.intp)
    return torch.from_numpy(np.append(text_hashes(levels) >> 12, np.nan)[index])


def _salts(name: str, n_columns: int) -> Tensor:
    return rng.draw(rng.stream(0, name), torch.arange(n_columns))


@formula
def _cell_hash(value: Any, salt: Any) -> Any:
    return mix(where(value == value, to_bits(value + 0.0), _MISSING_BITS) ^ salt)


def _column_hashes(column: Tensor, at: int) -> Tensor:
    return _joint_hashes(column[:, None], rng.draw(rng.stream(0, "values"), torch.tensor([at])))


def _joint_hashes(values: Values, salts: Tensor) -> Tensor:
    """(rows,): the exclusive or of the cells' hashes."""
    if isinstance(values, StoredMatrix) and "hashes" in values.memo:
        return torch.from_numpy(np.asarray(values.memo["hashes"]))
    hashes = torch.from_numpy(np.zeros(len(values), np.int64))
    if isinstance(values, SparseMatrix):
        of_zeros = _cell_hash(torch.zeros(len(salts), dtype=torch.float64), salts).numpy()
        csr, columns = values.csr, np.stack([salts.numpy(), of_zeros], 1)
        hashes += int(np.bitwise_xor.reduce(of_zeros))
        run = partial(_entries_kernel, hashes.numpy(), csr.data, csr.indices, csr.indptr, columns)
        threads.over_ranges(run, len(hashes), _ROWS_PER_THREAD)
    elif isinstance(values, StoredMatrix):
        for start, at, cells in values.tiles(range(len(salts)), "Hashing rows"):
            _hash_into(hashes[start : start + len(cells)], cells, salts[at : at + 1])
        values.memo["hashes"] = StoredColumn(values.store, hashes.numpy())
    else:
        _hash_into(hashes, dense(values), salts)
    return hashes


def _hash_into(hashes: Tensor, cells: Tensor, salts: Tensor, mixes: bool = False) -> None:
    if use_kernels(cells.device):
        run = partial(
            _hash_kernel, hashes.numpy(), cells.contiguous().numpy(), salts.numpy(), mixes
        )
        threads.over_ranges(run, len(cells), _ROWS_PER_THREAD)
        return
    for column, salt in zip(cells.unbind(1), salts, strict=True):
        hashes ^= _cell_hash(column.double(), salt)
    if mixes:
        hashes.copy_(mix(hashes))


@kernel
def _hash_kernel(
    hashes: np.ndarray, cells: np.ndarray, salts: np.ndarray, mixes: bool, start: int, stop: int
) -> None:
    for row in range(np.uint64(start), np.uint64(stop)):
        combined = hashes[row]
        for column in range(len(salts)):
            combined ^= _cell_hash(np.float64(cells[row, column]), salts[column])
        hashes[row] = mix(combined) if mixes else combined


@kernel
def _entries_kernel(
    hashes: np.ndarray,
    entries: np.ndarray,
    indices: np.ndarray,
    firsts: np.ndarray,
    columns: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """`hashes` start as that of a row of zeros. `columns` has each one's salt and hash of 0."""
    for row in range(start, stop):
        for i in range(firsts[row], firsts[row + 1]):
            salt, of_zero = columns[indices[i], 0], columns[indices[i], 1]
            hashes[row] ^= _cell_hash(np.float64(entries[i]), salt) ^ of_zero


def _tell_copies_apart(keys: Tensor) -> Tensor:
    """Give duplicates distinct keys. Their order matters only if a splitter separates them."""
    hashes = keys.numpy()
    ordered = np.sort(hashes)
    repeats = np.flatnonzero(ordered[1:] == ordered[:-1]) + 1
    if len(repeats):
        # A stable sort of all rows would be several times slower than one of the copies alone.
        order, copies = np.argsort(hashes), np.union1d(repeats - 1, repeats)
        order[copies] = order[copies][np.lexsort((order[copies], ordered[copies]))]
        copy_number = repeats - np.searchsorted(ordered, ordered[repeats])
        hashes[order[repeats]] = rng.draw(ordered[repeats], copy_number)
    return keys
