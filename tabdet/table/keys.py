"""A key for each row, from what the row holds and never from where it stands.

All sampling and shuffling of rows is done on keys, which is why row order cannot matter.
"""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from tabdet.exact import streams, threads, workers
from tabdet.exact.compiler import formula, kernel, use_kernels
from tabdet.exact.primitives import Values, to_bits, where
from tabdet.exact.streams import mix

_MISSING_BITS = 0x7FF8000000000000


def row_keys(values: Tensor, target: Tensor, weight: Tensor, groups: Tensor | None) -> Tensor:
    """Distinct int64 keys (rows,), from values (rows, columns) and target (rows, targets)."""
    hashes = torch.zeros(len(values), dtype=torch.int64) if groups is None else mix(groups)
    for name, cells in (("values", values), ("target", target), ("weight", weight[:, None])):
        salts = streams.draw(streams.stream(0, name), torch.arange(cells.shape[1]))
        _absorb(hashes, cells, salts)
    shards = workers.gather(hashes.numpy())
    start = sum(map(len, shards[: workers.rank()]))
    everyone = shards[0] if len(shards) == 1 else np.concatenate(shards)
    return torch.from_numpy(_tell_copies_apart(everyone)[start : start + len(values)])


@formula
def _cell_hash(value: Values, salt: Values) -> Values:
    return mix(where(value == value, to_bits(value + 0.0), _MISSING_BITS) ^ salt)


def _absorb(hashes: Tensor, cells: Tensor, salts: Tensor) -> None:
    if use_kernels(cells.device):
        arrays = hashes.numpy(), cells.contiguous().numpy(), salts.numpy()
        threads.over_ranges(lambda *span: _absorb_kernel(*arrays, *span), len(cells), 2**14)
        return
    for column, salt in zip(cells.unbind(1), salts, strict=True):
        hashes ^= _cell_hash(column.double(), salt)
    hashes.copy_(mix(hashes))


@kernel
def _absorb_kernel(
    hashes: np.ndarray, cells: np.ndarray, salts: np.ndarray, start: int, stop: int
) -> None:
    for row in range(start, stop):
        combined = hashes[row]
        for column in range(len(salts)):
            combined ^= _cell_hash(np.float64(cells[row, column]), salts[column])
        hashes[row] = mix(combined)


def _tell_copies_apart(hashes: np.ndarray) -> np.ndarray:
    """Number identical rows. Which copy gets which number cannot matter, as they are alike."""
    ordered = np.sort(hashes)
    repeats = np.flatnonzero(ordered[1:] == ordered[:-1]) + 1
    if len(repeats):
        copy_number = repeats - np.searchsorted(ordered, ordered[repeats])
        hashes[np.argsort(hashes)[repeats]] = streams.draw(ordered[repeats], copy_number)
    return hashes
