"""Encoded columns to one byte a cell. Bin 0 holds what is missing, unseen or rare."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from tabdet.exact import threads
from tabdet.exact.compiler import kernel, use_kernels
from tabdet.table import quantiles
from tabdet.table.table import Table
from tabdet.trees.resizable import ResizableModule

_CPU = torch.device("cpu")
_CELLS_PER_THREAD = 2**15
_BLOCK = 256  # rows binned a column at a time, so that the column's edges stay in cache


class Binner(ResizableModule):
    """A number's bin is 1 plus the count of edges below it. A category's is looked up."""

    edges: Tensor  # (columns, 2**k - 1), ascending, padded with inf
    level_bins: Tensor  # (all levels,): the bin of each level, column after column
    level_starts: Tensor  # (columns + 1,): where each column's levels begin; a number has none

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("edges", torch.empty(0, 1, dtype=torch.float64))
        self.register_buffer("level_bins", torch.empty(0, dtype=torch.uint8))
        self.register_buffer("level_starts", torch.zeros(1, dtype=torch.int64))

    def learn(self, table: Table, n_levels: Sequence[int], max_bins: int, seed: int) -> None:
        sample = quantiles.sampled_columns(table, seed)

        def cut(column: int) -> np.ndarray:
            present = quantiles.sorted_present(sample[column])
            if n_levels[column]:
                return _bins_by_frequency(present, n_levels[column], max_bins)
            return _edges(present, max_bins)

        cuts = threads.each(cut, range(len(n_levels)), _CPU)
        edges = np.full((len(cuts), 2 ** (max_bins - 1).bit_length() - 1), np.inf)
        level_bins = [np.empty(0, np.uint8)]
        for column, found in enumerate(cuts):
            if n_levels[column]:
                level_bins.append(found)
            else:
                edges[column, : len(found)] = found
        self.edges = torch.from_numpy(edges)
        self.level_bins = torch.from_numpy(np.concatenate(level_bins))
        self.level_starts = torch.tensor([0, *n_levels]).cumsum(0)

    @property
    def is_category(self) -> Tensor:
        return self.level_starts.diff() > 0

    @property
    def n_bins(self) -> Tensor:
        """(columns,): bins in use, the missing one included."""
        counts = (self.edges < torch.inf).sum(1) + 2
        for column, bins in enumerate(self.level_bins.split(self.level_starts.diff().tolist())):
            if len(bins):
                counts[column] = int(bins.max()) + 1
        return counts

    def forward(self, X: Tensor) -> Tensor:
        """(rows, columns) floats to (columns, rows) uint8."""
        if X.ndim != 2 or X.shape[1] != len(self.edges):
            raise ValueError(f"X must be (rows, {len(self.edges)}), not {tuple(X.shape)}.")
        X = X.detach() if X.dtype == torch.float32 else X.detach().double()
        bins = torch.empty(X.T.shape, dtype=torch.uint8, device=X.device)
        if use_kernels(X.device):
            tensors = X.contiguous(), self.edges, self.level_bins, self.level_starts, bins
            arrays = [tensor.numpy() for tensor in tensors]
            grain = _CELLS_PER_THREAD // X.shape[1]
            threads.over_ranges(lambda *span: _bin_kernel(*arrays, *span), len(X), grain)
            return bins
        level_bins = self.level_bins.split(self.level_starts.diff().tolist())
        for column, lookup in enumerate(level_bins):
            x = X[:, column].double().contiguous()
            if len(lookup):
                known = (x >= 0) & (x < len(lookup))
                bins[column] = lookup[torch.where(known, x, 0.0).long()] * known
            else:
                bins[column] = (torch.searchsorted(self.edges[column], x) + 1) * (x == x)
        return bins


def by_row(bins: Tensor) -> Tensor:
    """`bins.T.contiguous()`, which torch is slow at for bytes."""
    if not use_kernels(bins.device):
        return bins.T.contiguous()
    result = bins.new_empty(bins.T.shape)
    arrays, grain = (bins.numpy(), result.numpy()), _CELLS_PER_THREAD // len(bins)
    threads.over_ranges(lambda *span: _transpose_kernel(*arrays, *span), len(result), grain)
    return result


def _edges(ordered: np.ndarray, max_bins: int) -> np.ndarray:
    ends = quantiles.bin_ends(ordered, max_bins)
    below, above = ordered[ends], ordered[ends + 1]
    middle = below * 0.5 + above * 0.5
    return np.where((below <= middle) & (middle < above), middle, below) + 0.0


def _bins_by_frequency(codes: np.ndarray, n_levels: int, max_bins: int) -> np.ndarray:
    counts = np.bincount(codes.astype(np.int64), minlength=n_levels)
    commonest = np.argsort(-counts, kind="stable")[:max_bins]
    bins = np.zeros(n_levels, np.uint8)
    bins[commonest] = np.arange(1, len(commonest) + 1)
    return bins


@kernel
def _bin_kernel(
    X: np.ndarray,
    edges: np.ndarray,
    level_bins: np.ndarray,
    level_starts: np.ndarray,
    bins: np.ndarray,
    start: int,
    stop: int,
) -> None:
    for first in range(start, stop, _BLOCK):
        last = min(first + _BLOCK, stop)
        for column in range(X.shape[1]):
            x, out = X[first:last, column], bins[column][first:last]
            lookup = level_bins[level_starts[column] : level_starts[column + 1]]
            if len(lookup):
                for i in range(len(x)):
                    out[i] = lookup[int(x[i])] if 0 <= x[i] < len(lookup) else 0
                continue
            # A binary search, one level at a time for all rows: no branch waits on a load.
            column_edges, step = edges[column], (edges.shape[1] + 1) // 2
            for i in range(len(x)):
                out[i] = 0
            while step:
                for i in range(len(x)):
                    out[i] += step * (column_edges[np.uint64(out[i] + step - 1)] < x[i])
                step //= 2
            for i in range(len(x)):
                out[i] = (out[i] + 1) * (x[i] == x[i])


@kernel
def _transpose_kernel(bins: np.ndarray, result: np.ndarray, start: int, stop: int) -> None:
    for first in range(start, stop, _BLOCK):
        for column in range(len(bins)):
            for row in range(np.uint64(first), np.uint64(min(first + _BLOCK, stop))):
                result[row, column] = bins[column, row]
