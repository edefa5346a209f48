"""The split search of `splits.find_splits`, a column at a time, for the CPU."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tabdet.exact.compiler import formula, routine
from tabdet.exact.primitives import maximum
from tabdet.exact.simd import SIMD_WIDTH, any_true, element, load, load_pair, splat, store
from tabdet.trees import growth_rules as rules
from tabdet.trees.growth_rules import N_BINS, WIDE, Growth, Sums, minus, sums_of, unpack

# The rows of `Scratch.integers`, and the last row of `Scratch.reals`.
_FIRST_WORDS, _SECOND_WORDS, _THIRD_WORDS, _OCCUPIED, _ORDER, _ORDERED = range(6)
_SORT_KEYS = 2


class Scratch(NamedTuple):
    integers: np.ndarray
    reals: np.ndarray  # scores with missing values left, and right; the categories' sort keys

    @classmethod
    def new(cls) -> Scratch:
        length = WIDE * N_BINS + SIMD_WIDTH
        return cls(np.zeros((_ORDERED + 1, length), np.int64), np.zeros((_SORT_KEYS + 1, length)))


@formula
def read_cell(cells: np.ndarray, b: int, growth: Growth) -> Sums:
    word = b * growth.cell_words
    return unpack(cells[word], cells[word + 1], cells[word + growth.cell_words - 1], growth)


@routine
def improve_split(
    node: np.void,
    best_score: float,
    column: int,
    cells: np.ndarray,
    is_category: bool,
    direction: float,
    growth: Growth,
    scratch: Scratch,
) -> float:
    """Record this column's best split if it beats `best_score`, and return the better score."""
    whole, lowest, highest = sums_of(node), node["lowest"], node["highest"]
    cut, width = 0, growth.cell_words
    if is_category:
        cells = scratch.integers[_ORDERED][: width * _sort_levels(cells, whole, growth, scratch)]
    elif growth.draws_thresholds:
        cut = _cut_at_random(cells, node["key"], column, whole, growth, scratch)
        cells = scratch.integers[_ORDERED][: 3 * width]
    firsts, seconds = scratch.integers[_FIRST_WORDS], scratch.integers[_SECOND_WORDS]
    lasts = scratch.integers[_THIRD_WORDS if width == WIDE else _SECOND_WORDS]
    # Running sums at bin 0 and at the bins that hold rows, which in a small node are few.
    occupied, running, count = scratch.integers[_OCCUPIED], load_pair(cells, 0), np.uint64(1)
    firsts[0], seconds[0], lasts[0], occupied[0] = cells[0], cells[1], cells[width - 1], 0
    for b in range(1, _n_cells(cells, width)):
        cell = load_pair(cells, width * b)
        running += cell
        firsts[count], seconds[count], occupied[count] = element(running, 0), element(running, 1), b
        count += np.uint64(element(cell, 1) != 0)
    n_bins = np.int64(count)
    if width == WIDE:
        for i in range(1, n_bins):
            lasts[i] = lasts[i - 1] + cells[WIDE * occupied[i] + 2]
    store(lasts, n_bins, splat(0))  # An empty side scores -inf, which pads the last vector.

    missing, has_missing = read_cell(cells, 0, growth), cells[1] != 0
    peak = splat(-np.inf)
    for missing_right in range(1 + has_missing):
        moved = missing if missing_right else (0, 0, 0)
        for b in range(0, n_bins, SIMD_WIDTH):
            left = minus(unpack(load(firsts, b), load(seconds, b), load(lasts, b), growth), moved)
            if growth.is_constrained:
                scores = rules.constrained_score(left, whole, lowest, highest, direction, growth)
            else:
                scores = rules.split_score(left, whole, growth)
            store(scratch.reals[missing_right], b, scores)
            peak = maximum(scores, peak)
    if not any_true(peak > best_score):
        return best_score

    for i in range(SIMD_WIDTH):
        best_score = maximum(element(peak, i), best_score)
    last = 0
    while scratch.reals[0, last] != best_score and not (
        has_missing and scratch.reals[1, last] == best_score
    ):
        last += 1
    moves = scratch.reals[0, last] != best_score
    sums = unpack(firsts[last], seconds[last], lasts[last], growth)
    sums = minus(sums, missing) if moves else sums
    if last + 1 == n_bins:
        last = N_BINS - 1
    elif last:
        last = cut if cut else (occupied[last] + occupied[last + 1] - 1) // 2
    node["gain"] = best_score - rules.score_to_beat(whole, lowest, highest, growth)
    node["column"], node["threshold"] = column, last
    node["missing_right"] = moves if has_missing else whole[2] > 2 * sums[2]
    node["left_gradient"], node["left_hessian"], node["left_count"] = sums
    return best_score


@routine
def fill_right_set(
    members: np.ndarray, node: np.void, cells: np.ndarray, growth: Growth, scratch: Scratch
) -> None:
    """A bit for each bin: whether it goes right under the node's split of a category."""
    missing_right = node["missing_right"] != 0
    for byte in range(len(members)):
        members[byte] = 255 * missing_right
    for rank in range(1, _sort_levels(cells, sums_of(node), growth, scratch)):
        b = scratch.integers[_ORDER, rank]
        members[b >> 3] ^= ((rank > node["threshold"]) != missing_right) << (b & 7)


@formula
def _n_cells(cells: np.ndarray, width: int) -> int:
    return len(cells) // WIDE if width == WIDE else len(cells) // 2  # Constants divide quickly.


@formula
def _pool(pooled: np.ndarray, slot: int, cells: np.ndarray, bins: range, width: int) -> None:
    """Make a cell of `pooled` the sum of the cells of some bins."""
    both, last = load_pair(cells, 0) & 0, 0
    for b in bins:
        both += load_pair(cells, width * b)
        last += cells[width * b + width - 1]
    store(pooled, width * slot, both)
    pooled[width * slot + width - 1] = last


@routine
def _cut_at_random(
    cells: np.ndarray, key: int, column: int, whole: Sums, growth: Growth, scratch: Scratch
) -> int:
    """Draw a threshold, and pool the cells into three: missing, up to it, and beyond it."""
    width = growth.cell_words
    lowest, highest = 1, _n_cells(cells, width) - 1
    while highest and cells[width * highest + 1] == 0:
        highest -= 1
    while lowest < highest and cells[width * lowest + 1] == 0:
        lowest += 1
    cut = rules.random_threshold(key, column, min(lowest, highest), highest)
    pooled = scratch.integers[_ORDERED]
    _pool(pooled, 0, cells, range(1), width)
    _pool(pooled, 1, cells, range(lowest, cut + 1), width)
    rest = minus(minus(whole, read_cell(pooled, 0, growth)), read_cell(pooled, 1, growth))
    pooled[3 * width - 1] = 0
    pooled[2 * width], pooled[2 * width + 1] = rest[0], rest[1]
    pooled[3 * width - 1] += rest[2] << growth.count_shift
    return cut


@routine
def _sort_levels(cells: np.ndarray, whole: Sums, growth: Growth, scratch: Scratch) -> int:
    """Sort the ranked categories' cells, after one cell that pools the rest. Returns the count."""
    order, ordered = scratch.integers[_ORDER], scratch.integers[_ORDERED]
    keys, width = scratch.reals[_SORT_KEYS], growth.cell_words
    _pool(ordered, 0, cells, range(1), width)
    length = 1
    for b in range(1, _n_cells(cells, width)):
        level = read_cell(cells, b, growth)
        if not rules.is_ranked(level, growth):
            for word in range(width):
                ordered[word] += cells[width * b + word]
            continue
        key, rank = rules.category_key(level, whole), length
        while rank > 1 and keys[rank - 1] > key:
            keys[rank], order[rank] = keys[rank - 1], order[rank - 1]
            rank -= 1
        keys[rank], order[rank] = key, b
        length += 1
    for rank in range(1, length):
        _pool(ordered, rank, cells, range(order[rank], order[rank] + 1), width)
    return length
