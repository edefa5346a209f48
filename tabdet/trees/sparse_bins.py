"""The bins of a sparse table, of which only those that differ from the bin of 0 are kept."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from tabdet.exact.compiler import kernel
from tabdet.parallel import threads
from tabdet.trees.bin_kernels import bin_of

_ENTRIES_PER_THREAD = 2**14


class SparseBins(NamedTuple):
    # (rows, features), uint8: the exclusive or of each bin with its feature's usual one. So what
    # is not stored is 0, as SciPy expects.
    csr: sparse.csr_array
    usual: np.ndarray  # (features,), uint8

    @classmethod
    def of(cls, numbers: sparse.csr_array, edges: np.ndarray) -> SparseBins:
        """`edges` has a row for each column of `numbers`."""
        csc, usual = numbers.tocsc(), np.empty(numbers.shape[1], np.uint8)
        bins = np.empty(csc.nnz, np.uint8)
        run = partial(_bin_kernel, csc.data, csc.indptr, edges, bins, usual)
        threads.over_ranges(run, len(usual), _ENTRIES_PER_THREAD * len(usual) // (csc.nnz + 1))
        csr = sparse.csc_array((bins, csc.indices, csc.indptr), csc.shape).tocsr()
        csr.eliminate_zeros()
        return cls(csr, usual)

    def beside(self, bins: Tensor) -> SparseBins:
        """With more features, whose `bins` are (features, rows)."""
        if not len(bins):
            return self
        csr = sparse.hstack([self.csr, sparse.csr_array(bins.numpy().T)], "csr")
        return SparseBins(csr, np.concatenate([self.usual, np.zeros(len(bins), np.uint8)]))

    def only(self, features: Sequence[int] | np.ndarray) -> SparseBins:
        if np.array_equal(features, np.arange(len(self.usual))):
            return self
        return SparseBins(self.csr[:, features], self.usual[features])

    def dense(self, rows: slice = slice(None)) -> Tensor:
        """(features, rows)."""
        bins = self.csr[rows].toarray("F").T
        return torch.from_numpy(np.bitwise_xor(bins, self.usual[:, None], bins))


@kernel
def _bin_kernel(
    entries: np.ndarray,
    firsts: np.ndarray,
    edges: np.ndarray,
    bins: np.ndarray,
    usual: np.ndarray,
    start: int,
    stop: int,
) -> None:
    for column in range(start, stop):
        usual[column] = bin_of(0.0, edges[column])
        for i in range(firsts[column], firsts[column + 1]):
            bins[i] = bin_of(np.float64(entries[i]), edges[column]) ^ usual[column]
