"""From floats to bins by column, and from those to bins by row."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from tabdet.exact.compiler import formula, kernel, routine, use_kernels
from tabdet.exact.simd import count_below, prefetch
from tabdet.memory import empty
from tabdet.parallel import threads

_CELLS_PER_THREAD = 2**15
_CACHE_LINE_FLOATS = 16
_RUN = 16  # edges that are compared with a value at once
_BLOCK = 256  # rows binned a column at a time, so that their cache lines serve many columns
_FEWEST_ROWS_FOR_VECTORS = 16


def fill_bins(X: Tensor, columns: Tensor, edges: Tensor, bins: Tensor, first_row: int) -> None:
    """Bin `X[:, columns[i]]` by `edges[i]`, into `bins[i]` from `first_row` on."""
    if not use_kernels(X.device):
        for i, column in enumerate(columns.tolist()):
            x = X[:, column].double().contiguous()
            found = (torch.searchsorted(edges[i], x) + 1) * (x == x)
            bins[i, first_row : first_row + len(x)] = found
        return
    cells, limits = X.contiguous().numpy(), edges.numpy()[: len(columns)]
    if cells.dtype == np.float32 and len(cells) > _BLOCK:
        limits = _rounded_down(limits)
    else:
        cells = cells.astype(np.float64, copy=False)
    arrays = cells, columns.numpy(), limits, bins.numpy()

    def run(start: int, stop: int) -> None:
        scratch = np.empty((2, _BLOCK), cells.dtype)
        _bin_kernel(*arrays, first_row, scratch, start, stop)

    threads.over_ranges(run, len(X), _CELLS_PER_THREAD // max(1, len(columns)))


def by_row(bins: Tensor) -> Tensor:
    """`bins.T.contiguous()`, which torch is slow at for bytes."""
    if not use_kernels(bins.device):
        return bins.T.contiguous()
    result = empty(bins.T.shape, "uint8", bins.device)
    if len(result):
        arrays, grain = (bins.numpy(), result.numpy()), _CELLS_PER_THREAD // len(bins)
        threads.over_ranges(lambda *span: _transpose_kernel(*arrays, *span), len(result), grain)
    return result


def _rounded_down(edges: np.ndarray) -> np.ndarray:
    """As float32. A float32 is above the result just if it is above the edge."""
    with np.errstate(over="ignore"):
        nearest = edges.astype(np.float32)
    return np.nextafter(nearest, np.float32(-np.inf), out=nearest, where=nearest > edges)


@kernel
def _bin_kernel(
    X: np.ndarray,
    columns: np.ndarray,
    edges: np.ndarray,
    bins: np.ndarray,
    first_row: int,
    scratch: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Few edges are counted for many rows at once. Among many, that finds a value's run of edges,
    and these are then counted at once."""
    x, steps, width = scratch[0], scratch[1], edges.shape[1]
    for first in range(start, stop, _BLOCK):
        block, rows = X[first:], range(np.uint64(min(_BLOCK, stop - first)))
        for feature in range(len(columns)):
            own, out = edges[feature], bins[feature][first_row + first :]
            column = np.uint64(columns[feature])
            if len(rows) < _FEWEST_ROWS_FOR_VECTORS:
                for i in rows:
                    out[i] = bin_of(block[i, column], own)
                continue
            # Hardware prefetchers miss this stride, so prefetch some rows of later columns.
            ahead = columns[min(feature + 2 * _CACHE_LINE_FLOATS, len(columns) - 1)]
            for row in range(feature % _CACHE_LINE_FLOATS, len(rows), _CACHE_LINE_FLOATS):
                prefetch(block[row], ahead)
            for i in rows:
                x[i] = block[i, column]
            stride = _RUN if width > 2 * _RUN and own[2 * _RUN] < np.inf else 1
            n_steps = 0
            while stride * (n_steps + 1) <= width and own[stride * (n_steps + 1) - 1] < np.inf:
                steps[n_steps], n_steps = own[stride * (n_steps + 1) - 1], n_steps + 1
            _count_steps(out, x, rows, steps, n_steps, stride == 1)
            for i in range(np.uint64(len(rows) * (stride > 1))):
                run = np.uint64(min(_RUN * np.int64(out[i]), width - _RUN))
                out[i] = run + count_below(own, run, x[i]) + (x[i] == x[i])


@routine
def _count_steps(
    out: np.ndarray, x: np.ndarray, rows: range, steps: np.ndarray, n_steps: int, is_final: bool
) -> None:
    for at in range(n_steps, n_steps + 4):
        steps[at] = np.inf
    for i in rows:
        out[i] = is_final & (x[i] == x[i])
    for at in range(0, n_steps, 4):
        a, b, c, d = steps[at], steps[at + 1], steps[at + 2], steps[at + 3]
        for i in rows:
            out[i] += (
                np.uint8(x[i] > a) + np.uint8(x[i] > b) + np.uint8(x[i] > c) + np.uint8(x[i] > d)
            )


@formula
def bin_of(x: float, edges: np.ndarray) -> int:
    """A binary search without branches. There is one edge less than a power of 2."""
    n_below, step = 0, (len(edges) + 1) >> 1
    while step:
        n_below += step * (edges[np.uint64(n_below + step - 1)] < x)
        step >>= 1
    return n_below + (x == x)


@kernel
def _transpose_kernel(bins: np.ndarray, result: np.ndarray, start: int, stop: int) -> None:
    for first in range(start, stop, _BLOCK):
        for column in range(len(bins)):
            for row in range(np.uint64(first), np.uint64(min(first + _BLOCK, stop))):
                result[row, column] = bins[column, row]
