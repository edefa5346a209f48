"""Features to one byte a cell. Bin 0 holds what is missing."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from tabdet.exact import threads
from tabdet.exact.compiler import kernel, use_kernels
from tabdet.resizable import ResizableModule
from tabdet.table import quantiles
from tabdet.trees.features import Features

_CPU = torch.device("cpu")
_BINS_FOR_A_PAIR = 63  # Pairs outnumber columns, and small nodes cost by the bin.
_CELLS_PER_THREAD = 2**15
_CELLS_PER_CHUNK = 2**18  # of derived features, which are never all in memory
_BLOCK = 256  # rows binned a column at a time, so that the column's edges stay in cache


class Binner(ResizableModule):
    """A value's bin is 1 plus the count of edges below it."""

    edges: Tensor  # (features, 2**k - 1), ascending, padded with inf

    def __init__(self, features: Features | None = None) -> None:
        super().__init__()
        self.features = features or Features()
        self.register_buffer("edges", torch.empty(0, 1, dtype=torch.float64))

    def learn(self, sample: np.ndarray, max_bins: int) -> None:
        """`sample` is (columns, rows)."""
        derived = self.features(torch.from_numpy(sample).T).T.numpy()
        features = [*(sample[column] for column in self.features.numbers.tolist()), *derived]
        edges = np.full((len(features), 2 ** (max_bins - 1).bit_length() - 1), np.inf)

        def cut(feature: int) -> None:
            is_pair = feature >= len(features) - len(self.features.pairs)
            n_bins = min(max_bins, _BINS_FOR_A_PAIR) if is_pair else max_bins
            found = _edges(quantiles.sorted_present(features[feature]), n_bins)
            edges[feature, : len(found)] = found

        threads.each(cut, range(len(features)), _CPU)
        self.edges = torch.from_numpy(edges)

    @property
    def n_bins(self) -> Tensor:
        """(features,): bins in use, the missing one included."""
        return (self.edges < torch.inf).sum(1) + 2

    def forward(self, X: Tensor) -> Tensor:
        """(rows, columns) floats to (features, rows) uint8."""
        features, n_numbers = self.features, len(self.features.numbers)
        if X.ndim != 2 or X.shape[1] != features.n_columns:
            raise ValueError(f"X must be (rows, {features.n_columns}), not {tuple(X.shape)}.")
        X = X.detach() if X.dtype == torch.float32 else X.detach().double()
        bins = torch.empty(len(self.edges), len(X), dtype=torch.uint8, device=X.device)
        fill_bins(X, features.numbers, self.edges, bins, 0)
        if features.n_derived:
            columns = torch.arange(features.n_derived, device=X.device)
            step = max(1, _CELLS_PER_CHUNK // features.n_derived)
            for start in range(0, len(X), step):
                derived = features(X[start : start + step])
                fill_bins(derived, columns, self.edges[n_numbers:], bins[n_numbers:], start)
        return bins


def fill_bins(X: Tensor, columns: Tensor, edges: Tensor, bins: Tensor, first_row: int) -> None:
    """Bin `X[:, columns[i]]` by `edges[i]`, into `bins[i]` from `first_row` on."""
    if use_kernels(X.device):
        arrays = [tensor.numpy() for tensor in (X.contiguous(), columns, edges, bins)]
        grain = _CELLS_PER_THREAD // X.shape[1]
        threads.over_ranges(lambda *span: _bin_kernel(*arrays, first_row, *span), len(X), grain)
        return
    for i, column in enumerate(columns.tolist()):
        x = X[:, column].double().contiguous()
        bins[i, first_row : first_row + len(x)] = (torch.searchsorted(edges[i], x) + 1) * (x == x)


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


@kernel
def _bin_kernel(
    X: np.ndarray,
    columns: np.ndarray,
    edges: np.ndarray,
    bins: np.ndarray,
    first_row: int,
    start: int,
    stop: int,
) -> None:
    for first in range(start, stop, _BLOCK):
        last = min(first + _BLOCK, stop)
        for feature in range(len(columns)):
            x, out = X[first:last, columns[feature]], bins[feature][first_row + first :]
            # A binary search, one level at a time for all rows: no branch waits on a load.
            column_edges, step = edges[feature], (edges.shape[1] + 1) // 2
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
