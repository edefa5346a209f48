"""Columns that look up the cell of a row: its combination of values in a few discrete columns."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tabdet.derived import statistics
from tabdet.derived.base import Derivation
from tabdet.derived.dates import whole_second, whole_seconds
from tabdet.derived.statistics import Terms
from tabdet.exact import sums
from tabdet.exact.compiler import kernel, routine, use_kernels
from tabdet.objectives.problem import Data
from tabdet.parallel import threads, workers
from tabdet.table import quantiles, runs
from tabdet.table.matrix import Values

_MISSING = -torch.inf  # No cell of a table holds it, and unlike NaN it equals itself.
_NO_DATE = -(2.0**50)  # far from any stretch of time, and with whole numbers beside it
_LARGEST = 1e300
_FEWEST_ROWS_FOR_A_MEDIAN = 10
_ROWS_PER_THREAD = 2**12


class Factor(NamedTuple):
    """Factors are sorted, so the one of a cross that may have a reach comes last."""

    reach: int  # for a date: the stretches to either side that its rows count for too
    period: int  # for a date: the seconds of a stretch that counts as one value
    column: int

    @classmethod
    def plain(cls, column: int) -> Factor:
        return cls(0, 0, column)

    def of(self, values: Tensor) -> Tensor:
        """(rows,), from this factor's column."""
        if self.period:
            stretch = (whole_seconds(values) // self.period).double()
            return torch.where(values == values, stretch, _NO_DATE)
        return torch.where(values == values, values + 0.0, _MISSING)


class Cross(Derivation):
    """For each output, a statistic of what a plain model misses in the row's cell.

    An unseen cell gets 0, which leaves it to the plain model. A statistic of the target itself
    would send every later date to the overall mean.
    """

    kind = "cross"
    uses_targets = True

    def __init__(self, factors: Sequence[Factor] = ()) -> None:
        super().__init__([factor.column for factor in factors])
        self.periods: Tensor = nn.Buffer(torch.tensor([f.period for f in factors]).long())
        self.reach: Tensor = nn.Buffer(torch.tensor(factors[-1].reach if factors else 0))
        # (factors, most values): each one's values, ascending and padded with inf
        self.levels: Tensor = nn.Buffer(torch.empty(0, 0, dtype=torch.float64))
        # (cells,), ascending: the factors' levels as the digits of one number
        self.cells: Tensor = nn.Buffer(torch.empty(0, dtype=torch.int64))
        self.values: Tensor = nn.Buffer(torch.empty(0, 0, dtype=torch.float32))

    @property
    def width(self) -> int:
        return self.values.shape[1]

    def forward(self, X: Tensor) -> Tensor:
        if use_kernels(X.device) and self.levels.dtype == torch.float64:
            out = np.zeros((len(X), self.width))
            tensors = X.detach().contiguous(), self.periods, self.levels, self.cells, self.values
            run = partial(_cross_kernel, *(tensor.numpy() for tensor in tensors), out)
            threads.over_ranges(run, len(out), _ROWS_PER_THREAD)
            return torch.from_numpy(out)
        at, is_known = _find(self.cells, self._cells_of(self._factor_values(X.detach())))
        return torch.where(is_known[:, None], self.values[at].double(), 0.0)

    def learn(self, X: Values, terms: Sequence[Terms], data: Data) -> list[Tensor]:
        """As `TextStatistics.learn`, for the training table's X. `terms` are those of each member's
        plain model. Cells that it knew before and that these rows lack keep their values."""
        by_factor, reach = self._factor_values(X[:, self.columns].double()), int(self.reach)
        earlier, earlier_values = self._known_cells(), self.values
        *others, last = by_factor
        levels = [*map(distinct, others), distinct(last, reach)]
        levels = [distinct(torch.cat(both)) for both in zip(levels, earlier, strict=True)]
        self.levels = nn.utils.rnn.pad_sequence(levels, True, torch.inf)
        cells = distinct(by_row := self._cells_of(by_factor), reach)
        at, seen, kept = _find(cells, by_row)[0], [], []
        for member, bucket in enumerate(statistics.training_buckets(data)):
            whole, held_out, weight = statistics.of_levels(
                at, len(cells), terms[member], bucket, reach=reach
            )
            # A row that does not train is in bucket -1, and so gets the statistic of all buckets.
            seen.append(torch.cat([held_out, whole[:, None]], 1)[at, bucket].float().double())
            kept.append(torch.stack([whole * weight, weight]))
        # A plain mean would pull a cell towards 0 for each member that has no row in it.
        total, weight = sums.mean_in_order(statistics.of_final_members(kept, data))
        self.cells, self.values = statistics.updated(
            (self._cells_of(earlier), earlier_values), (cells, (total / weight).float())
        )
        return seen

    def _known_cells(self) -> list[Tensor]:
        """For each factor, its value in each of `cells`."""
        if not len(rest := self.cells):
            return [self.levels.new_empty(0)] * len(self.columns)
        by_factor = []
        for levels in self.levels.flip(0):
            base = (levels < torch.inf).count_nonzero()
            by_factor.append(levels[rest % base])
            rest = rest // base
        return by_factor[::-1]

    def _factor_values(self, X: Tensor) -> list[Tensor]:
        return [
            Factor(0, period, at).of(X[:, at]) for at, period in enumerate(self.periods.tolist())
        ]

    def _cells_of(self, by_factor: list[Tensor]) -> Tensor:
        """(rows,): -1 where a factor's value is new."""
        cells = torch.zeros_like(by_factor[0], dtype=torch.int64)
        for levels, values in zip(self.levels, by_factor, strict=True):
            digit, is_known = _find(levels, values)
            base = (levels < torch.inf).count_nonzero()
            cells = torch.where(is_known & (cells >= 0), cells * base + digit, -1)
        return cells


class Relative(Derivation):
    """A number against the median of its category: their ratio, or their difference."""

    kind = "relative"

    def __init__(self, columns: Sequence[int] = (), is_ratio: bool = False) -> None:
        """`columns` are the number and the category."""
        super().__init__(columns)
        self.is_ratio: Tensor = nn.Buffer(torch.tensor(is_ratio))
        self.levels: Tensor = nn.Buffer(torch.empty(0, dtype=torch.float64))  # ascending
        # (levels + 1,): the last is of all rows, and serves rare and unseen levels
        self.medians: Tensor = nn.Buffer(torch.empty(0, dtype=torch.float64))

    def forward(self, X: Tensor) -> Tensor:
        at, is_known = _find(self.levels, Factor.plain(1).of(X.detach()[:, 1]))
        median = self.medians[torch.where(is_known, at, len(self.levels))]
        result = X[:, 0] / median if self.is_ratio else X[:, 0] - median
        return result.clamp(-_LARGEST, _LARGEST)[:, None]

    def learn(self, sample: Any) -> Relative:
        """`sample` is (columns, rows), in which the number is not always missing."""
        numbers, groups = (sample[at].astype(np.float64) for at in self.columns.tolist())
        groups = Factor.plain(1).of(torch.from_numpy(groups[numbers == numbers])).numpy()
        numbers = numbers[numbers == numbers] + 0.0
        order = np.lexsort((numbers, groups))
        levels, starts, counts = np.unique(groups[order], return_index=True, return_counts=True)
        is_common = counts >= _FEWEST_ROWS_FOR_A_MEDIAN
        overall = quantiles.sorted_present(numbers)[len(numbers) // 2]
        medians = numbers[order][starts + counts // 2][is_common]
        self.levels = torch.from_numpy(np.append(levels[is_common], np.inf))  # so never empty
        self.medians = torch.from_numpy(np.append(medians, [overall, overall]))
        return self


def distinct(values: Tensor, reach: int = 0) -> Tensor:
    """Ascending, over all workers, and with the whole numbers within `reach` of each."""
    found = np.concatenate(workers.gather(runs.distinct(values.numpy())))
    return torch.from_numpy(runs.distinct((found[:, None] + np.arange(-reach, reach + 1)).ravel()))


def _find(ascending: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    """A valid index for each value, and whether the value is there."""
    at = torch.searchsorted(ascending, values.contiguous()).clamp(max=len(ascending) - 1)
    return at, ascending[at] == values


@kernel
def _cross_kernel(
    X: np.ndarray,
    periods: np.ndarray,
    levels: np.ndarray,
    cells: np.ndarray,
    values: np.ndarray,
    out: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """`Cross.forward`, into zeros."""
    for row in range(start, stop):
        cell = 0
        for factor in range(len(periods)):
            value, period, own = X[row, factor], periods[factor], levels[factor]
            if np.isnan(value):
                value = _NO_DATE if period else _MISSING
            elif period:
                value = float(whole_second(value) // period)
            digit = _n_below(own, value)
            is_known = cell >= 0 and digit < len(own) and own[digit] == value
            cell = cell * _n_below(own, np.inf) + digit if is_known else -1
        at = _n_below(cells, cell)
        if at < len(cells) and cells[at] == cell:
            for output in range(out.shape[1]):
                out[row, output] = values[at, output]


@routine
def _n_below(ascending: np.ndarray, value: float) -> int:
    low, size = 0, len(ascending)
    while size > 1:  # The step is a product, as a branch could not be predicted.
        half = size >> 1
        low += half * (ascending[low + half - 1] < value)
        size -= half
    return low + (size > 0 and ascending[low] < value)
