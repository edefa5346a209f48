"""The split search of `splits.find_splits`, a column at a time, for the CPU."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tabdet.exact.compiler import routine
from tabdet.exact.lanes import LANES, any_lane, lane, load, load_pair, pair, splat, store
from tabdet.exact.primitives import maximum
from tabdet.trees.growth import (
    N_BINS,
    Growth,
    category_pull,
    constrained_score,
    is_ranked,
    random_threshold,
    score_to_beat,
    split_score,
)

# Rows of the scratch arrays, which have SCRATCH_LENGTH columns.
SCRATCH_LENGTH = 2 * N_BINS + LANES
INTEGER_ROWS, REAL_ROWS = 5, 3
_GRADIENTS, _MASSES, _OCCUPIED, _ORDER, _ORDERED = range(INTEGER_ROWS)
_PULLS = 2


class Scratch(NamedTuple):
    integers: np.ndarray  # (INTEGER_ROWS, SCRATCH_LENGTH)
    reals: np.ndarray  # (REAL_ROWS, SCRATCH_LENGTH): scores with missing left and right; pulls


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
    gradient, mass, lowest, highest = (
        node["gradient"],
        node["mass"],
        node["lowest"],
        node["highest"],
    )
    cut = 0
    if is_category:
        cells = scratch.integers[_ORDERED][: 2 * _rank(cells, mass, growth, scratch)]
    elif growth.draws_thresholds:
        cut = _cut_at_random(cells, node["key"], column, gradient, mass, scratch)
        cells = scratch.integers[_ORDERED][:6]
    gradients, masses = scratch.integers[_GRADIENTS], scratch.integers[_MASSES]
    # Running sums at bin 0 and at the bins that hold rows, which in a small node are few.
    occupied, running, count = scratch.integers[_OCCUPIED], load_pair(cells, 0), np.uint64(1)
    gradients[0], masses[0], occupied[0] = cells[0], cells[1], 0
    for b in range(1, len(cells) // 2):
        cell = load_pair(cells, 2 * b)
        running += cell
        gradients[count], masses[count], occupied[count] = lane(running, 0), lane(running, 1), b
        count += np.uint64(lane(cell, 1) != 0)
    n_bins = np.int64(count)
    store(masses, n_bins, splat(0))  # An empty side scores -inf, which pads the last vector.

    has_missing = cells[1] != 0
    peak = splat(-np.inf)
    for missing_right in range(1 + has_missing):
        moved_gradient, moved_mass = cells[0] * missing_right, cells[1] * missing_right
        for b in range(0, n_bins, LANES):
            sums = load(gradients, b) - moved_gradient, load(masses, b) - moved_mass
            if growth.is_constrained:
                scores = constrained_score(
                    sums[0], sums[1], gradient, mass, lowest, highest, direction, growth
                )
            else:
                scores = split_score(sums[0], sums[1], gradient, mass, growth)
            store(scratch.reals[missing_right], b, scores)
            peak = maximum(scores, peak)
    if not any_lane(peak > best_score):
        return best_score

    for i in range(LANES):
        best_score = maximum(lane(peak, i), best_score)
    last = 0
    while scratch.reals[0, last] != best_score and not (
        has_missing and scratch.reals[1, last] == best_score
    ):
        last += 1
    moves = scratch.reals[0, last] != best_score
    left_gradient, left_mass = gradients[last] - cells[0] * moves, masses[last] - cells[1] * moves
    if last + 1 == n_bins:
        last = N_BINS - 1
    elif last:
        last = cut if cut else (occupied[last] + occupied[last + 1] - 1) // 2
    node["gain"] = best_score - score_to_beat(gradient, mass, lowest, highest, growth)
    node["column"], node["threshold"] = column, last
    node["missing_right"] = moves if has_missing else mass - left_mass > left_mass
    node["left_gradient"], node["left_mass"] = left_gradient, left_mass
    return best_score


@routine
def fill_right_set(
    members: np.ndarray, node: np.void, cells: np.ndarray, growth: Growth, scratch: Scratch
) -> None:
    """A bit for each bin: whether it goes right under the node's split of a category."""
    missing_right = node["missing_right"] != 0
    for byte in range(len(members)):
        members[byte] = 255 * missing_right
    for rank in range(1, _rank(cells, node["mass"], growth, scratch)):
        b = scratch.integers[_ORDER, rank]
        members[b >> 3] ^= ((rank > node["threshold"]) != missing_right) << (b & 7)


@routine
def _cut_at_random(
    cells: np.ndarray, key: int, column: int, gradient: int, mass: int, scratch: Scratch
) -> int:
    """Draw a threshold, and pool the cells into three: missing, up to it, and beyond it."""
    lowest, highest = 1, len(cells) // 2 - 1
    while highest and cells[2 * highest + 1] == 0:
        highest -= 1
    while lowest < highest and cells[2 * lowest + 1] == 0:
        lowest += 1
    cut = random_threshold(key, column, min(lowest, highest), highest)
    below = pair(0, 0)
    for b in range(lowest, cut + 1):
        below += load_pair(cells, 2 * b)
    pooled, missing = scratch.integers[_ORDERED], load_pair(cells, 0)
    store(pooled, 0, missing)
    store(pooled, 2, below)
    store(pooled, 4, pair(gradient, mass) - missing - below)
    return cut


@routine
def _rank(cells: np.ndarray, mass: int, growth: Growth, scratch: Scratch) -> int:
    """Line up the ranked categories' cells after one for all the rest, and count the cells."""
    order, ordered = scratch.integers[_ORDER], scratch.integers[_ORDERED]
    pulls = scratch.reals[_PULLS]
    ordered[0], ordered[1] = cells[0], cells[1]
    length = 1
    for b in range(1, len(cells) // 2):
        if not is_ranked(cells[2 * b + 1], growth):
            ordered[0] += cells[2 * b]
            ordered[1] += cells[2 * b + 1]
            continue
        pull, rank = category_pull(cells[2 * b], cells[2 * b + 1], mass, growth), length
        while rank > 1 and pulls[rank - 1] > pull:
            pulls[rank], order[rank] = pulls[rank - 1], order[rank - 1]
            rank -= 1
        pulls[rank], order[rank] = pull, b
        length += 1
    for rank in range(1, length):
        ordered[2 * rank], ordered[2 * rank + 1] = (
            cells[2 * order[rank]],
            cells[2 * order[rank] + 1],
        )
    return length
