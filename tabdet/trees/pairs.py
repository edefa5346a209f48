"""Candidate pairs of numeric columns. Trees need many splits to imitate one of these."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from tabdet.table import quantiles
from tabdet.trees.features import PRODUCT, RATIO, SUM, Pair

MOST_PAIRED_COLUMNS = 8  # Exact SHAP values enumerate the subsets of such columns.
_MOST_JOINT_COLUMNS = 12  # with those of crosses
MOST_SCREENED_COLUMNS = 10  # One that is weak alone may be strong in a pair.
# Columns whose spreads are this close may well share a unit, so their plain difference is tried.
_SIMILAR_SPREADS = 8.0


def within_limit(ranked: Sequence[Pair], derived: Sequence[tuple[int, ...]] = ()) -> list[Pair]:
    """Keep pairs, best first, while they use few columns. `derived` is as `Added.sources`."""
    kept, columns = [], set[int]()
    joint = {column for sources in derived if len(sources) > 1 for column in sources}
    for pair in ranked:
        wider = columns.union(pair.columns)
        if len(wider) <= MOST_PAIRED_COLUMNS and len(wider | joint) <= _MOST_JOINT_COLUMNS:
            kept.append(pair)
            columns = wider
    return kept


def candidates(sample: np.ndarray, columns: Sequence[int]) -> list[Pair]:
    """`sample` is (columns, rows)."""
    spreads, signed = {}, {}
    for column in columns:
        ordered = quantiles.sorted_present(sample[column])
        if len(ordered):
            tenth = len(ordered) // 10
            spread = float(ordered[-1 - tenth]) * 0.5 - float(ordered[tenth]) * 0.5
            if 1e-300 < spread < 1e300 and len(np.unique(ordered)) > 2:
                spreads[column], signed[column] = spread, ordered[tenth] < 0 < ordered[-1 - tenth]
    pairs = []
    for both in combinations(sorted(spreads), 2):
        first, second = (1 / spreads[column] for column in both)
        pairs.append(Pair(PRODUCT, both, (first, second)))
        if not signed[both[1]]:
            pairs.append(Pair(RATIO, both, (first, second)))
        if max(first / second, second / first) < _SIMILAR_SPREADS:
            # Halving is exact, so equal values cancel, and the sum cannot overflow.
            first = second = 0.5
        pairs += [Pair(SUM, both, (first, -second)), Pair(SUM, both, (first, second))]
    return pairs
