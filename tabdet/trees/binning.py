"""Quantile binning of features into uint8. Bin 0 holds missing values."""

from __future__ import annotations

from collections.abc import Container

import numpy as np
import torch
from torch import Tensor

from tabdet.exact.compiler import kernel, use_kernels
from tabdet.exact.simd import count_true, load_sixteen, prefetch
from tabdet.memory import empty
from tabdet.parallel import threads
from tabdet.resizable import ResizableModule
from tabdet.table import quantiles
from tabdet.trees.features import Features

_CPU = torch.device("cpu")
_BINS_FOR_A_PAIR = 63  # Pair features are many, and split search costs time for each bin.
_BINS_FOR_TEXT = 16  # These are many too, and noisy.
_BINS_FOR_TIME = 25  # Future rows all fall in the last bin, so it must span many rows.
_CELLS_PER_THREAD = 2**15
_CELLS_PER_CHUNK = 2**18  # of derived features, which are never all in memory
_CACHE_LINE_FLOATS = 16
_RUN = 16  # edges that are compared with a value at once
_BLOCK = 512  # rows binned a column at a time, so that the column's edges stay in cache


class Binner(ResizableModule):
    """A value's bin is 1 plus the count of edges below it."""

    edges: Tensor  # (features, 2**k - 1), ascending, padded with inf

    def __init__(self, features: Features | None = None) -> None:
        super().__init__()
        self.features = features or Features()
        self.register_buffer("edges", torch.empty(0, 1, dtype=torch.float64))

    def learn(
        self,
        sample: np.ndarray,
        max_bins: int,
        time: int | None = None,
        of_text: Container[int] = (),
    ) -> None:
        """`sample` is (columns, rows). `time` orders the rows, and `of_text` are read from text."""
        derived = self.features(torch.from_numpy(sample).T).T.numpy()
        numbers = self.features.numbers.tolist()
        features = [*(sample[column] for column in numbers), *derived]
        edges = np.full((len(features), 2 ** (max_bins - 1).bit_length() - 1), np.inf)

        def cut(feature: int) -> None:
            is_pair = feature >= len(features) - len(self.features.pairs)
            n_bins = min(max_bins, _BINS_FOR_A_PAIR) if is_pair else max_bins
            if feature < len(numbers) and numbers[feature] == time:
                n_bins = min(n_bins, _BINS_FOR_TIME)
            if feature < len(numbers) and numbers[feature] in of_text:
                n_bins = min(n_bins, _BINS_FOR_TEXT)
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
        features, edges = self.features, self.edges
        features.check(X)
        X = X.detach() if X.dtype == torch.float32 else X.detach().double()
        bins = empty((edges.shape[0], X.shape[0]), "uint8", X.device)
        fill_bins(X, features.numbers, edges, bins, 0)
        if n_derived := features.n_derived:
            columns = torch.arange(n_derived, device=X.device)
            step = max(1, _CELLS_PER_CHUNK // n_derived)
            for start in range(0, X.shape[0], step):
                derived = features.without_gradient(X[start : start + step])
                fill_bins(derived, columns, edges[-n_derived:], bins[-n_derived:], start)
        return bins


def fill_bins(X: Tensor, columns: Tensor, edges: Tensor, bins: Tensor, first_row: int) -> None:
    """Bin `X[:, columns[i]]` by `edges[i]`, into `bins[i]` from `first_row` on."""
    if use_kernels(X.device):
        if edges.shape[1] < _RUN:
            edges = torch.cat([edges, edges.new_full((len(edges), _RUN), torch.inf)], 1)
        arrays = [tensor.numpy() for tensor in (X.contiguous(), columns, edges, bins)]

        def run(start: int, stop: int) -> None:
            _bin_kernel(*arrays, first_row, np.empty(_RUN), np.empty(_BLOCK), start, stop)

        threads.over_ranges(run, len(X), _CELLS_PER_THREAD // X.shape[1])
        return
    for i, column in enumerate(columns.tolist()):
        x = X[:, column].double().contiguous()
        bins[i, first_row : first_row + len(x)] = (torch.searchsorted(edges[i], x) + 1) * (x == x)


def by_row(bins: Tensor) -> Tensor:
    """`bins.T.contiguous()`, which torch is slow at for bytes."""
    if not use_kernels(bins.device):
        return bins.T.contiguous()
    result = empty(bins.T.shape, "uint8", bins.device)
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
    run_ends: np.ndarray,
    x: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """A search in two steps and without a branch: first for the run of edges, then within it."""
    last_run = edges.shape[1] - _RUN
    for first in range(start, stop, _BLOCK):
        block, rows = X[first:], range(np.uint64(min(_BLOCK, stop - first)))
        for feature in range(len(columns)):
            own, out = edges[feature], bins[feature][first_row + first :]
            for run in range(_RUN):
                run_ends[run] = own[min(run * _RUN, last_run) + _RUN - 1]
            ends, column = load_sixteen(run_ends, 0), np.uint64(columns[feature])
            # Hardware prefetchers miss this stride, so prefetch some rows of later columns.
            ahead = columns[min(feature + 2 * _CACHE_LINE_FLOATS, len(columns) - 1)]
            for row in range(feature % _CACHE_LINE_FLOATS, len(rows), _CACHE_LINE_FLOATS):
                prefetch(block[row], ahead)
            for i in rows:  # Short loops let the processor overlap many rows.
                x[i] = block[i, column]
            for i in rows:
                out[i] = min(count_true(ends < x[i]) * _RUN, last_run)
            for i in rows:
                out[i] += count_true(load_sixteen(own, out[i]) < x[i]) + (x[i] == x[i])


@kernel
def _transpose_kernel(bins: np.ndarray, result: np.ndarray, start: int, stop: int) -> None:
    for first in range(start, stop, _BLOCK):
        for column in range(len(bins)):
            for row in range(np.uint64(first), np.uint64(min(first + _BLOCK, stop))):
                result[row, column] = bins[column, row]
