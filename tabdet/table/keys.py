"""A key for each row, hashed from its content and independent of its position.

All sampling and shuffling of rows is done on keys, which is why row order cannot matter.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from tabdet.exact import rng
from tabdet.exact.compiler import formula, kernel, use_kernels
from tabdet.exact.primitives import Values, to_bits, where
from tabdet.exact.rng import mix
from tabdet.parallel import threads, workers
from tabdet.table.rows import text_hashes
from tabdet.table.schema import Texts

_MISSING_BITS = 0x7FF8000000000000


def row_keys(parts: Mapping[str, Tensor | None], groups: Tensor | None = None) -> Tensor:
    """Distinct int64 keys (rows,), from named float tensors of shape (rows, any)."""
    hashes = row_hashes(parts, groups)
    return workers.among_equal_hashes(hashes, hashes, _tell_copies_apart)


def row_hashes(parts: Mapping[str, Tensor | None], groups: Tensor | None = None) -> Tensor:
    """As `row_keys`, but equal rows all get the key of the first."""
    present = {name: cells for name, cells in parts.items() if cells is not None}
    n_rows = len(next(iter(present.values())))
    hashes = torch.from_numpy(np.zeros(n_rows, np.int64)) if groups is None else mix(groups)
    for name, cells in present.items():
        salts = rng.draw(rng.stream(0, name), torch.arange(cells.shape[1]))
        _hash_into(hashes, cells, salts)
    return hashes


def with_level_hashes(
    values: Tensor, levels: Sequence[Sequence[str]], texts: Mapping[int, Texts]
) -> Tensor:
    """Replace each category's index, which depends on the other levels, by a hash of its text.

    `texts` has the columns in which a value need not be a named level.
    """
    if not any(levels) and not texts:
        return values
    result = values.numpy().astype(np.float64)
    for position, (column, own) in enumerate(zip(result.T, levels, strict=True)):
        if position in texts:
            distinct, index = texts[position]
            column[:] = np.append(text_hashes(distinct) >> 12, np.nan)[index]
        elif own:
            present = ~np.isnan(column)
            column[present] = (text_hashes(own) >> 12)[column[present].astype(np.int64)]
    return torch.from_numpy(result)


@formula
def _cell_hash(value: Values, salt: Values) -> Values:
    return mix(where(value == value, to_bits(value + 0.0), _MISSING_BITS) ^ salt)


def _hash_into(hashes: Tensor, cells: Tensor, salts: Tensor) -> None:
    if use_kernels(cells.device):
        arrays = hashes.numpy(), cells.contiguous().numpy(), salts.numpy()
        threads.over_ranges(lambda *span: _hash_kernel(*arrays, *span), len(cells), 2**14)
        return
    for column, salt in zip(cells.unbind(1), salts, strict=True):
        hashes ^= _cell_hash(column.double(), salt)
    hashes.copy_(mix(hashes))


@kernel
def _hash_kernel(
    hashes: np.ndarray, cells: np.ndarray, salts: np.ndarray, start: int, stop: int
) -> None:
    for row in range(start, stop):
        combined = hashes[row]
        for column in range(len(salts)):
            combined ^= _cell_hash(np.float64(cells[row, column]), salts[column])
        hashes[row] = mix(combined)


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
