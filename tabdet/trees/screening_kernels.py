"""The best score of each column, four columns at a time, so that only the best need be searched.

The running sums of different columns fill a vector without any shuffling or storing, which makes
this several times as fast as `improve_split`. It serves narrow cells without constraints.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tabdet.exact.compiler import formula, routine
from tabdet.exact.elementary import to_real
from tabdet.exact.primitives import maximum, where
from tabdet.exact.simd import any_true, element, load_four, load_pairs
from tabdet.trees.growth_rules import N_BINS, Growth, Sums, score_of_sides

LANES = 4
FEWEST_BINS = 24  # With fewer, a column is quickly searched.
OVERREAD = 2 * N_BINS  # words beyond a histogram that may be read


@routine
def fill_peaks(
    peaks: np.ndarray,
    histogram: np.ndarray,
    starts: np.ndarray,
    lengths: np.ndarray,
    whole: Sums,
    growth: Growth,
) -> None:
    """For the first `LANES` columns, whose cells have these first words and numbers of words."""
    own, n_words = (starts[0], starts[1], starts[2], starts[3]), load_four(lengths, 0)
    longest = max(lengths[0], lengths[1], lengths[2], lengths[3])
    first, second = load_pairs(histogram, own, 0)  # of the missing values
    peak = _peak(histogram, own, n_words, longest, first, second, whole, growth)
    if any_true(second > 0):
        right = _peak(histogram, own, n_words, longest, first & 0, second & 0, whole, growth)
        peak = maximum(peak, right)
    for lane in range(LANES):
        peaks[lane] = element(peak, lane)


@formula
def _peak(
    histogram: np.ndarray,
    starts: Any,
    n_words: Any,
    longest: int,
    first: Any,
    second: Any,
    whole: Sums,
    growth: Growth,
) -> Any:
    """`first` and `second` are the words that go left before any bin does."""
    # The count is in the high bits, so the words can be compared as they are.
    unit = 1 << growth.count_shift
    fewest, most = growth.min_rows * unit, (whole[2] - growth.min_rows) * unit + (unit - 1)
    slope, curve, peak = to_real(whole[0]), to_real(whole[1]), to_real(first & 0) - np.inf
    for word in range(2, longest + 2, 2):
        left_slope, left_curve = to_real(first), to_real(second & (unit - 1))
        score = score_of_sides(
            left_slope, left_curve, slope - left_slope, curve - left_curve, growth
        )
        is_split = ((second - fewest) | (most - second) | (n_words - word)) >= 0
        peak = maximum(where(is_split, score, -np.inf), peak)
        gradients, hessians = load_pairs(histogram, starts, word)
        first, second = first + gradients, second + hessians
    return peak
