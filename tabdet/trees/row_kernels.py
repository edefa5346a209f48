"""Kernels that pass over rows while a tree grows.

Indices are unsigned throughout: numba checks a signed one for being negative at every use.
"""

from __future__ import annotations

import numpy as np

from tabdet.exact.compiler import formula, kernel, routine
from tabdet.exact.lanes import load_pair, pair, prefetch, store
from tabdet.exact.primitives import Values
from tabdet.trees.growth import Growth, in_bag, quantise

# Threads own stripes of this many rows in turn, so that sorted data still loads them evenly.
STRIPE = 1024
_ROWS_AHEAD = 16
_COLUMNS_PER_PASS = 64  # whose histograms stay in the L2 cache
_ONE = np.uint64(1)


@kernel
def largest_magnitude(bits: np.ndarray) -> int:
    """The same, as bits, of float32 values given as int32. NaN counts as largest."""
    peak = np.int32(0)
    for i in range(len(bits)):
        peak = max(peak, np.int32(bits[i] & 0x7FFFFFFF))
    return int(peak)


@routine
def draw_rows(
    gradient: np.ndarray,
    hessian: np.ndarray,
    trains: np.ndarray,
    keys: np.ndarray,
    growth: Growth,
    stripes: range,
    integers: np.ndarray,
    bagged: np.ndarray,
    others: np.ndarray,
) -> tuple[np.int64, np.int64]:
    """Quantise the stripes' derivatives, list their rows in and out of the bag, and count both."""
    n_bagged = n_others = np.uint64(0)
    takes_all = growth.row_threshold == 2**32
    for first in stripes:
        rows = range(np.uint64(first), np.uint64(min(first + STRIPE, len(trains))))
        for row in rows:
            integers[row, 0], integers[row, 1] = quantise(gradient[row], hessian[row], growth)
        for row in rows:
            chosen = np.uint64(trains[row] & (takes_all or in_bag(keys[row], growth)))
            bagged[n_bagged] = others[n_others] = row
            n_bagged += chosen
            n_others += _ONE - chosen
    return np.int64(n_bagged), np.int64(n_others)


@routine
def partition(
    rows: np.ndarray, column: np.ndarray, sides: np.ndarray, spare: np.ndarray
) -> np.int64:
    """Move the rows that go left to the front, keeping each side in order, and count them."""
    n_left = n_right = np.uint64(0)
    for i in range(len(rows)):
        row = rows[i]
        right = np.uint64(sides[column[row]])
        rows[n_left] = spare[n_right] = row  # Writing to both sides costs less than a branch.
        n_left += _ONE - right
        n_right += right
    for j in range(n_right):
        rows[n_left + j] = spare[j]
    return np.int64(n_left)


@formula
def _cell(integers: np.ndarray, row: int, growth: Growth) -> Values:
    return pair(np.int64(integers[row, 0]), integers[row, 1] + (1 << growth.count_shift))


@formula
def _add(histogram: np.ndarray, index: int, cell: Values) -> None:
    store(histogram, index, load_pair(histogram, index) + cell)


@routine
def accumulate(
    histogram: np.ndarray,
    first_word: np.ndarray,
    bins: np.ndarray,
    integers: np.ndarray,
    rows: np.ndarray,
    first_column: int,
    end_column: int,
    growth: Growth,
) -> None:
    """Add rows to a flat histogram, in which a column's cells begin at its `first_word`."""
    n_rows = len(rows)
    for start in range(first_column, end_column, _COLUMNS_PER_PASS):
        stop = min(start + _COLUMNS_PER_PASS, end_column)
        columns = range(np.uint64(start), np.uint64(stop))
        for i in range(0, n_rows - 3, 4):
            if i + _ROWS_AHEAD + 4 <= n_rows:
                for ahead in range(4):
                    row = rows[np.uint64(i + _ROWS_AHEAD + ahead)]
                    prefetch(integers, row)
                    prefetch(bins[row], start)
                    prefetch(bins[row], stop - 1)
            a, b = rows[np.uint64(i)], rows[np.uint64(i + 1)]
            c, d = rows[np.uint64(i + 2)], rows[np.uint64(i + 3)]
            cell_a, cell_b = _cell(integers, a, growth), _cell(integers, b, growth)
            cell_c, cell_d = _cell(integers, c, growth), _cell(integers, d, growth)
            for column in columns:
                word = first_word[column]
                _add(histogram, word + 2 * bins[a, column], cell_a)
                _add(histogram, word + 2 * bins[b, column], cell_b)
                _add(histogram, word + 2 * bins[c, column], cell_c)
                _add(histogram, word + 2 * bins[d, column], cell_d)
        for row in rows[n_rows - n_rows % 4 :]:
            cell = _cell(integers, row, growth)
            for column in columns:
                _add(histogram, first_word[column] + 2 * bins[row, column], cell)


@routine
def add_below(raw: np.ndarray, rows: np.ndarray, limit: int, value: float) -> int:
    """Add `value` to the leading rows that are below `limit`, and count them."""
    for i in range(len(rows)):
        if rows[i] >= limit:
            return i
        raw[rows[i]] += value
    return len(rows)
