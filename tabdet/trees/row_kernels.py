"""Kernels that pass over rows while a tree grows.

Indices are unsigned throughout: numba checks a signed one for being negative at every use.
"""

from __future__ import annotations

import numpy as np

from tabdet.exact.compiler import formula, routine
from tabdet.exact.primitives import Values
from tabdet.exact.simd import load_pair, pair, prefetch, store
from tabdet.trees.growth_rules import NARROW, Growth, in_bag, quantise
from tabdet.trees.partition import WORD

_ROWS_AHEAD = 16
_COLUMNS_PER_PASS = 64  # whose histograms stay in the L2 cache


@routine
def draw_rows(
    trains: np.ndarray,
    keys: np.ndarray,
    growth: Growth,
    start: int,
    stop: int,
    bag: np.ndarray,
    places: np.ndarray,
) -> None:
    """Put the rows in the root, and mark those that the tree learns from."""
    for row in range(np.uint64(start), np.uint64(stop)):
        places[row] = 0
    for first in range(start, stop, WORD):
        mask, own, own_keys = np.uint64(0), trains[first : min(first + WORD, stop)], keys[first:]
        if growth.row_threshold == 2**32:
            for i in range(np.uint64(len(own))):
                mask |= np.uint64(own[i]) << i
        else:
            for i in range(np.uint64(len(own))):
                mask |= np.uint64(own[i] & in_bag(own_keys[i], growth)) << i
        bag[first // WORD] = mask


@formula
def _cell(gradient: np.ndarray, hessian: np.ndarray, row: int, growth: Growth) -> Values:
    units, curve = quantise(gradient[row], hessian[row], growth)
    return pair(units, curve + (1 << growth.count_shift))


@formula
def _add(histogram: np.ndarray, index: int, cell: Values) -> None:
    store(histogram, index, load_pair(histogram, index) + cell)


@routine
def accumulate(
    histogram: np.ndarray,
    first_word: np.ndarray,
    bins: np.ndarray,
    gradient: np.ndarray,
    hessian: np.ndarray,
    rows: np.ndarray,
    wanted: range,
    growth: Growth,
) -> None:
    """Add rows to the `wanted` columns of a narrow histogram. Each begins at its `first_word`."""
    n_rows = len(rows)
    for start in range(wanted.start, wanted.stop, _COLUMNS_PER_PASS):
        stop = min(start + _COLUMNS_PER_PASS, wanted.stop)
        columns = range(np.uint64(start), np.uint64(stop))
        for i in range(0, n_rows - 3, 4):
            if i + _ROWS_AHEAD + 4 <= n_rows:
                for ahead in range(4):
                    row = rows[np.uint64(i + _ROWS_AHEAD + ahead)]
                    prefetch(gradient, row)
                    prefetch(hessian, row)
                    prefetch(bins[row], start)
                    prefetch(bins[row], stop - 1)
            a, b = rows[np.uint64(i)], rows[np.uint64(i + 1)]
            c, d = rows[np.uint64(i + 2)], rows[np.uint64(i + 3)]
            cell_a = _cell(gradient, hessian, a, growth)
            cell_b = _cell(gradient, hessian, b, growth)
            cell_c = _cell(gradient, hessian, c, growth)
            cell_d = _cell(gradient, hessian, d, growth)
            for column in columns:
                # Read before any write, which the compiler must assume to overlap them.
                word, bin_a, bin_b = first_word[column], bins[a, column], bins[b, column]
                bin_c, bin_d = bins[c, column], bins[d, column]
                _add(histogram, word + 2 * bin_a, cell_a)
                _add(histogram, word + 2 * bin_b, cell_b)
                _add(histogram, word + 2 * bin_c, cell_c)
                _add(histogram, word + 2 * bin_d, cell_d)
        for row in rows[n_rows - n_rows % 4 :]:
            cell = _cell(gradient, hessian, row, growth)
            for column in columns:
                _add(histogram, first_word[column] + 2 * bins[row, column], cell)


@routine
def add_or_take_out(
    histogram: np.ndarray,
    first_word: np.ndarray,
    bins: np.ndarray,
    gradient: np.ndarray,
    hessian: np.ndarray,
    rows: np.ndarray,
    wanted: range,
    growth: Growth,
    sign: int,
) -> None:
    """`accumulate` for cells of either width, or with a `sign` of -1 its reverse. It is slower."""
    width, is_narrow = np.uint64(growth.cell_words), growth.cell_words == NARROW
    for i in range(len(rows)):
        row, later = rows[i], rows[min(i + _ROWS_AHEAD, len(rows) - 1)]
        prefetch(gradient, later)
        prefetch(hessian, later)
        prefetch(bins[later], wanted.start)
        units, curve = quantise(gradient[row], hessian[row], growth)
        cell = pair(units * sign, (curve + (is_narrow << growth.count_shift)) * sign)
        for column in range(np.uint64(wanted.start), np.uint64(wanted.stop)):
            word = np.uint64(first_word[column]) + width * bins[row, column]
            _add(histogram, word, cell)
            if not is_narrow:
                histogram[word + np.uint64(2)] += sign
