"""Searching for the crosses that explain most of what a plain model misses."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache
from itertools import combinations, product
from math import prod
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tabdet.derived.crosses import Cross, Factor, Relative, distinct
from tabdet.derived.statistics import N_BUCKETS, Terms
from tabdet.exact import sums
from tabdet.exact.compiler import kernel
from tabdet.table import quantiles
from tabdet.table.matrix import Values

MOST_JOINT_COLUMNS = 8  # in all. Exact SHAP values enumerate the subsets of such columns.
_MOST_FACTORS_SCREENED = 10
_MOST_RELATIVE_SCREENED = 4  # numbers, and categories
_MOST_TRIED = 200
_MOST_CELLS_IN_A_TABLE = 2**17  # Beyond, only those that have rows are numbered.
_RELATIVE_BINS = 16
_PRIOR_ROWS = 1.0, 8.0, 64.0
_LEAST_GAIN = 0.01  # of the loss that a perfect model would take away
_LEAST_GAIN_IN_ROWS = 8.0

Candidate = tuple[Factor, ...] | Relative


class Sample(NamedTuple):
    """The same rows on every worker."""

    values: Values  # (rows, columns)
    terms: Terms  # of the plain model
    bucket: Tensor


class Candidates(NamedTuple):
    """Each list has its most important entries first."""

    factors: list[Factor]
    numbers: list[int]  # to take relative to the categories
    categories: list[int]


def best(
    sample: Sample,
    among: Candidates,
    sources: Sequence[tuple[int, ...]],
    most: int,
    may_meet: Callable[[Collection[int]], bool],
) -> list[Cross | Relative]:
    """Greedily: try the leader with a factor more or less, take whichever then leads, and deduct
    what it explains. `sources` is as `Data.sources`, and `may_meet` takes columns of X."""
    cells, terms = _Cells(sample.values), sample.terms
    dates = [factor for factor in among.factors if factor.period]
    factors = [factor for factor in among.factors if not factor.period][:_MOST_FACTORS_SCREENED]
    joint = {source for own in sources if len(own) > 1 for source in own}
    gains: dict[Candidate, float] = {}
    tried: set[Candidate] = set()

    def made_from(candidate: Candidate) -> set[int]:
        columns = (
            [f.column for f in candidate] if isinstance(candidate, tuple) else candidate.columns
        )
        return {source for column in columns for source in sources[column]}

    def joined(candidate: Candidate) -> set[int]:
        own = made_from(candidate)
        return joint | own if len(own) > 1 else joint

    def consider(candidates: Iterable[Candidate]) -> bool:
        """Whether any of them was new."""
        n_before = len(gains)
        for each in candidates:
            each = tuple(sorted(set(each))) if isinstance(each, tuple) else each
            is_allowed = each and len(joined(each)) <= MOST_JOINT_COLUMNS and cells.fit(each)
            is_allowed = is_allowed and may_meet(made_from(each))
            if is_allowed and each not in tried and len(tried) < _MOST_TRIED:
                tried.add(each)
                gains[each] = _gain(*cells.of(each), terms, sample.bucket)[0]
        return len(gains) > n_before

    consider((factor,) for factor in factors + dates)
    consider([*combinations(factors, 2), *product(dates, factors[:_MOST_RELATIVE_SCREENED])])
    consider(tuple(factors[:n]) for n in range(3, len(factors) + 1))
    consider(_relatives(sample.values, among.numbers, among.categories))
    floor = _LEAST_GAIN + _LEAST_GAIN_IN_ROWS / len(sample.bucket)
    chosen: list[Cross | Relative] = []
    while (
        gains and len(chosen) < most and gains[top := max(gains, key=gains.__getitem__)] > floor / 4
    ):
        if isinstance(top, tuple) and consider(
            [*((*top, other) for other in factors), *combinations(top, len(top) - 1)]
        ):
            continue
        # Gains mostly fall as others are deducted, so just the leader needs a new one.
        del gains[top]
        gain, taken = _gain(*cells.of(top), terms, sample.bucket)
        if len(joined(top)) > MOST_JOINT_COLUMNS:
            continue
        if gain < max(gains.values(), default=0.0):
            gains[top] = gain
        elif gain < floor:
            break
        else:
            joint, terms = joined(top), _after(terms, taken)
            chosen.append(top if isinstance(top, Relative) else Cross(top))
    return chosen


class _Cells:
    """Numbers each row's cell of a candidate. A relative number's cells are its quantiles."""

    def __init__(self, values: Values) -> None:
        self._values = values
        self._digits = cache(lambda f: _numbered(f.of(values[:, f.column].double()), f.reach))

    def fit(self, candidate: Candidate) -> bool:
        """Whether they can be numbered in int64, also with values that the sample lacks."""
        return (
            isinstance(candidate, Relative) or prod(self._digits(f)[1] for f in candidate) < 2**50
        )

    def of(self, candidate: Candidate) -> tuple[Tensor, int, int]:
        """Each row's cell, the number of cells, and their reach."""
        if isinstance(candidate, Relative):
            own = candidate(self._values[:, candidate.columns].double())[:, 0].numpy()
            ordered = quantiles.sorted_present(own)
            edges = ordered[quantiles.bin_ends(ordered, _RELATIVE_BINS)]
            bins = np.where(own == own, np.searchsorted(edges, own) + 1, 0)
            return torch.from_numpy(bins), len(edges) + 2, 0
        cells, n_cells = torch.zeros(len(self._values), dtype=torch.int64), 1
        for digit, base in map(self._digits, candidate):
            cells, n_cells = cells * base + digit, n_cells * base
        reach = candidate[-1].reach
        if n_cells > _MOST_CELLS_IN_A_TABLE:
            cells, n_cells = _numbered(cells, reach)
        return cells, n_cells, reach


def _numbered(values: Tensor, reach: int) -> tuple[Tensor, int]:
    levels = distinct(values, reach)
    return torch.searchsorted(levels, values), len(levels)


def _relatives(values: Values, numbers: Sequence[int], categories: Sequence[int]) -> list[Relative]:
    found = []
    for both in product(numbers[:_MOST_RELATIVE_SCREENED], categories[:_MOST_RELATIVE_SCREENED]):
        sample = {at: values[:, at].double().numpy() for at in both}
        is_positive = quantiles.sorted_present(sample[both[0]])[0] > 0
        found += [Relative(both, ratio).learn(sample) for ratio in (False, True)[: 1 + is_positive]]
    return found


def _gain(
    cells: Tensor, n_cells: int, reach: int, terms: Terms, bucket: Tensor
) -> tuple[float, Tensor]:
    """The share of the loss that out-of-bucket statistics take away, and those (rows, outputs)."""
    own = terms.by_row.flatten(1).contiguous().numpy()
    others, totals = np.zeros_like(own), np.zeros((n_cells + 2 * reach, own.shape[1]))
    _other_buckets_kernel(cells.numpy(), reach, bucket.numpy(), own, totals, others)
    (gradient, hessian), (summed, weight) = (np.hsplit(each, 2) for each in (own, others))
    row_hessian, bits = terms.hessian.numpy(), sums.sum_bits(gradient.size)
    options = [summed / (weight + row_hessian * n_rows) for n_rows in _PRIOR_ROWS]
    gains = [sums.total_kernel((s * (gradient - hessian * s * 0.5)).ravel(), bits) for s in options]
    possible = sums.total_kernel((gradient * gradient / row_hessian * 0.5).ravel(), bits)
    return max(gains) / (possible + 1e-300), -torch.from_numpy(options[gains.index(max(gains))])


@kernel
def _other_buckets_kernel(
    cells: np.ndarray,
    reach: int,
    bucket: np.ndarray,
    terms: np.ndarray,
    totals: np.ndarray,
    result: np.ndarray,
) -> None:
    """For each row, the totals that `statistics.of_levels` would divide, without a table of all
    cells and buckets. The terms are on a grid, so taking a bucket out and back is exact."""
    for left_out in range(-1, N_BUCKETS):
        for row in range(len(cells)):
            is_back = left_out < 0 or bucket[row] == left_out - 1
            if is_back or bucket[row] == left_out:
                for k in range(terms.shape[1]):
                    totals[cells[row] + reach, k] += terms[row, k] if is_back else -terms[row, k]
        for row in range(len(cells)):
            if bucket[row] == left_out:
                for at in range(2 * reach + 1):
                    for k in range(terms.shape[1]):
                        result[row, k] += totals[cells[row] + at, k] / (1 << abs(at - reach))


def _after(terms: Terms, taken: Tensor) -> Terms:
    gradients, hessians = terms.by_row.unbind(1)
    moved = torch.stack([gradients + hessians * taken, hessians], 1)
    return terms._replace(by_row=sums.on_grid(moved, 0, sums.sum_bits(len(moved))))
