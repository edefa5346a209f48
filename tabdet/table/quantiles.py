"""Cutting a column into bins of about equal counts, by integer arithmetic on sorted values."""

from __future__ import annotations

from typing import Any

import numpy as np
from torch import Tensor

from tabdet.exact import rng
from tabdet.parallel import workers
from tabdet.table.matrix import Matrix, Values, dense
from tabdet.table.sparse_matrix import SparseColumns, SparseMatrix, gathered
from tabdet.table.stored_matrix import StoredMatrix
from tabdet.table.table import Table

SAMPLE_ROWS = 100_000


def sampled_columns(table: Table, seed: int, among: Tensor | None = None) -> Any:
    """(columns, rows): a sample large enough for quantiles, the same rows on every worker."""
    memo = table.values.memo if isinstance(table.values, Matrix) and among is None else {}
    if not all(workers.gather(("sample", seed) in memo)):
        rows = table.sample(rng.stream(seed, "quantiles"), SAMPLE_ROWS, among)
        is_whole = len(rows) == len(table) and not isinstance(table.values, StoredMatrix)
        memo["sample", seed] = by_column(gathered(table.values if is_whole else table.values[rows]))
    return memo["sample", seed]


def by_column(values: Values) -> np.ndarray | SparseColumns:
    if isinstance(values, SparseMatrix):
        return SparseColumns(SparseMatrix(values.csr))  # Without the memo, which would be a cycle.
    return dense(values).T.contiguous().numpy()


def n_distinct(sample: np.ndarray | SparseColumns) -> list[int]:
    """For each column, the number of its values."""
    if isinstance(sample, SparseColumns):
        return np.diff(sample.runs[2]).tolist()
    return [len(np.unique(sorted_present(column))) for column in sample]


def sorted_sample(table: Table, values: Tensor, among: Tensor | None = None) -> np.ndarray:
    """A sorted sample of per-row `values`, the same on every worker."""
    rows = table.sample(rng.stream(0, "quantiles"), SAMPLE_ROWS, among)
    return sorted_present(workers.concatenate(values[rows]).numpy())


def sorted_present(column: np.ndarray) -> np.ndarray:
    """The values that are not missing, ascending, as float64 with -0.0 turned into 0.0."""
    ordered = np.sort(column)
    return ordered[: np.searchsorted(ordered, np.nan)].astype(np.float64) + 0.0


def bin_ends(ordered: np.ndarray, n_bins: int) -> np.ndarray:
    """The position in `ordered` of the last value of every bin but the last.

    Equal values stay together. A common value uses up one bin, however many rows it holds, so
    the other bins go to the rest of the values.
    """
    ends = np.flatnonzero(ordered[1:] != ordered[:-1])
    if len(ends) < n_bins:
        return ends
    return ends[last_runs(np.diff(ends, prepend=-1, append=len(ordered) - 1), n_bins)]


def last_runs(counts: np.ndarray, n_bins: int) -> np.ndarray:
    """As `bin_ends`, for more than `n_bins` runs of equal values that have these lengths."""
    cap = int(counts.sum())
    while (fair_share := -(-int(np.minimum(counts, cap).sum()) // n_bins)) < cap:
        cap = fair_share
    running = np.minimum(counts, cap).cumsum()
    cuts = np.searchsorted(running * n_bins, np.arange(1, n_bins) * running[-1])
    return np.unique(np.minimum(cuts, len(counts) - 2))


def median_and_deviation(table: Table, x: Tensor, seed: int) -> tuple[Tensor, Tensor]:
    """For x (rows, columns): the median, and the median distance from it among the rows that
    are not at it, which is 0 only for a constant. Weights and NaN are ignored.

    For heavy tails, the distance is raised to at least 1/32 of its 95th percentile.
    """
    own = x[table.sample(rng.stream(seed, "quantiles"), SAMPLE_ROWS)].T.numpy()
    medians, deviations = [], []
    for column in np.concatenate(workers.gather(own), axis=1):
        column = sorted_present(column)
        medians.append(column[len(column) // 2] if len(column) else 0.0)
        distances = sorted_present(abs(column[column != medians[-1]] - medians[-1]))
        n = len(distances)
        middle, far = distances[[n // 2, n * 19 // 20]] if n else (0.0, 0.0)
        deviations.append(max(middle, far / 32))
    return x.new_tensor(medians), x.new_tensor(deviations)
