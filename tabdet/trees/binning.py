"""Quantile binning of features into uint8. Bin 0 holds missing values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tabdet.memory import empty
from tabdet.parallel import threads
from tabdet.resizable import ResizableModule
from tabdet.table import matrix, quantiles
from tabdet.table.matrix import ALL, Values
from tabdet.table.sparse_matrix import SparseColumns, SparseMatrix
from tabdet.table.stored_matrix import StoredMatrix
from tabdet.trees.bin_kernels import fill_bins
from tabdet.trees.features import Features
from tabdet.trees.sparse_bins import SparseBins

_CPU = torch.device("cpu")
_BINS_FOR_A_PAIR = 63  # Pair features are many, and split search costs time for each bin.
_BINS_FOR_TEXT = 16  # These are many too, and noisy.
_BINS_FOR_TIME = 25  # Future rows all fall in the last bin, so it must span many rows.
_CELLS_PER_CHUNK = 2**18  # of derived features, which are never all in memory


class Binner(ResizableModule):
    """A value's bin is 1 plus the count of edges below it."""

    edges: Tensor  # (features, 2**k - 1), ascending, padded with inf

    def __init__(self, features: Features | None = None) -> None:
        super().__init__()
        self.features = features or Features()
        self.register_buffer("edges", torch.empty(0, 1, dtype=torch.float64))

    def learn(
        self,
        sample: np.ndarray | SparseColumns,
        max_bins: int,
        time: int | None = None,
        of_text: Sequence[int] = (),
        of_events: np.ndarray | None = None,
    ) -> None:
        """`sample` is (columns, rows). `time` orders the rows, and `of_text` are read from text.

        With `of_events`, the values of `time` in rows that have an event, its bins share those
        out. The latest rows have had little time for one, and all forecasts fall in their bin.
        """
        numbers, (columns, deriving) = self.features.numbers.numpy(), self.features.narrowed()
        derived = torch.from_numpy(np.array([sample[at] for at in columns.tolist()]))
        derived = deriving.without_gradient(derived.T).T if len(columns) else derived
        n_bins = np.full(len(numbers) + len(derived), max_bins)
        n_bins[len(n_bins) - len(self.features.pairs) :] = _BINS_FOR_A_PAIR
        n_bins[np.flatnonzero(numbers == time)] = _BINS_FOR_TIME
        n_bins[np.flatnonzero(np.isin(numbers, of_text))] = _BINS_FOR_TEXT
        n_bins = n_bins.clip(max=max_bins)
        edges = np.full((len(n_bins), 2 ** (max_bins - 1).bit_length() - 1), np.inf)

        def cut(feature: int, column: np.ndarray | None = None) -> None:
            if column is None:
                at = feature - len(numbers)
                column = sample[numbers[feature]] if at < 0 else derived[at].numpy()
            ordered = quantiles.sorted_present(column)
            ends = quantiles.bin_ends(ordered, n_bins[feature])
            edges[feature, : len(ends)] = _between(ordered[ends], ordered[ends + 1])

        left = range(len(edges))
        if isinstance(sample, SparseColumns):
            _cut_sparse(sample, numbers, n_bins, edges)
            left = left[len(numbers) :]
        threads.each(cut, left, _CPU)
        if of_events is not None:
            feature = numbers.tolist().index(time)
            edges[feature] = np.inf
            cut(feature, of_events)
        self.edges = torch.from_numpy(edges)

    @property
    def n_bins(self) -> Tensor:
        """(features,): bins in use, the missing one included."""
        beyond = self.edges.new_full((len(self.edges), 1), torch.inf)
        return torch.searchsorted(self.edges, beyond)[:, 0] + 2

    def forward(self, X: Values) -> Tensor:
        """(rows, columns) floats to (features, rows) uint8."""
        self.features.check(X)
        if isinstance(X, Tensor):
            X = X.detach() if X.dtype == torch.float32 else X.detach().double()
        bins = empty((len(self.edges), len(X)), "uint8", self.edges.device)
        self.fill(X, bins, 0)
        return bins

    def fill(self, X: Values, bins: Tensor, first_row: int) -> None:
        """`forward`, into `bins` from `first_row` on."""
        numbers, edges = self.features.numbers, self.edges
        if isinstance(X, SparseMatrix):
            own = self.sparse_numbers(X)
            for rows in matrix.spans(len(X), len(numbers) // matrix.BINS_IN_A_FLOAT):
                bins[: len(numbers), first_row : first_row + len(X)][:, rows] = own.dense(rows)
        elif isinstance(X, StoredMatrix):
            for start, at, cells in X.tiles(numbers.tolist(), "Binning columns"):
                fill_bins(cells, numbers.new_zeros(1), edges[at:], bins[at:], first_row + start)
        else:
            fill_bins(matrix.dense(X), numbers, edges, bins, first_row)
        self.fill_derived(X, bins, first_row)

    def fill_derived(self, X: Values, bins: Tensor, first_row: int) -> None:
        """Only the lookups and pairs, which are the last features of `bins`."""
        if not (n_derived := self.features.n_derived):
            return
        columns, features = (
            (ALL, self.features) if isinstance(X, Tensor) else self.features.narrowed()
        )
        each = torch.arange(n_derived, device=bins.device)
        step = max(1, _CELLS_PER_CHUNK // n_derived)
        for start in range(0, len(X), step):
            derived = features.without_gradient(X[start : start + step, columns])
            fill_bins(derived, each, self.edges[-n_derived:], bins[-n_derived:], first_row + start)

    def sparse_numbers(self, X: SparseMatrix) -> SparseBins:
        """The bins of the features that are plain numbers."""
        numbers = self.features.numbers.numpy()
        csr = X.csr if len(numbers) == X.shape[1] else X.csr[:, numbers]
        return SparseBins.of(csr, self.edges.numpy())


def _between(below: np.ndarray, above: np.ndarray) -> np.ndarray:
    middle = below * 0.5 + above * 0.5
    return np.where((below <= middle) & (middle < above), middle, below) + 0.0


def _cut_sparse(
    sample: SparseColumns, numbers: np.ndarray, n_bins: np.ndarray, edges: np.ndarray
) -> None:
    """Fill the edges of the numbers. Most have a bin for each value, and are cut together."""
    values, counts, starts = sample.runs
    firsts, n_values = starts[numbers], np.diff(starts)[numbers]
    has_many = n_values > n_bins[: len(numbers)]

    def cut(features: Any, positions: Any, ends: np.ndarray) -> None:
        edges[features, positions] = _between(*(values[ends + i].astype(float) for i in (0, 1)))

    for position in range(edges.shape[1]):
        if len(features := np.flatnonzero((n_values > position + 1) & ~has_many)):
            cut(features, position, firsts[features] + position)
    for feature in np.flatnonzero(has_many):
        own = counts[firsts[feature] :][: n_values[feature]].astype(np.int64)
        ends = quantiles.last_runs(own, n_bins[feature])
        cut(feature, slice(len(ends)), firsts[feature] + ends)
