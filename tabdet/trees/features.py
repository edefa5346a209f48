"""The features that trees split on: numbers as they are, then lookups, then pairs.

A lookup maps a category to its rank by frequency, for splits into subsets, or to a statistic of
the target. Members that train on different rows each have their own set of statistics; the sets
follow the ranks, one after another. A pair is the sum, product or ratio of two scaled numbers.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tabdet.exact.compiler import kernel, use_kernels
from tabdet.internals import buffers_of
from tabdet.parallel import threads
from tabdet.resizable import ResizableModule
from tabdet.table.matrix import Matrix, Values

SUM, PRODUCT, RATIO = range(3)
_LARGEST = 1e300
_CELLS_PER_THREAD = 2**16
_KERNEL_BUFFERS = "lookups", "lookup_values", "pairs", "pair_factors"


class Lookup(NamedTuple):
    column: int
    values: Tensor  # (levels + 1,): the last is for missing and unseen
    output: int  # whose statistic this is, or -1 for ranks
    held_out: Tensor | None = None  # (levels + 1, buckets): the statistic without each bucket


class Pair(NamedTuple):
    operation: int
    columns: tuple[int, int]
    factors: tuple[float, float]


class Features(ResizableModule):
    held_out: Tensor | None  # (lookup values, buckets), float32: only for training
    _optional = ("held_out",)

    def __init__(
        self,
        n_columns: int = 0,
        numbers: Sequence[int] = (),
        lookups: Sequence[Lookup] = (),
        pairs: Sequence[Pair] = (),
    ) -> None:
        super().__init__()
        rows, start = [], 0
        for column, values, output, _ in lookups:
            rows.append([column, output, start, len(values) - 1])
            start += len(values)
        reals = torch.empty(0, dtype=torch.float64)
        operands = torch.tensor([[p.operation, *p.columns] for p in pairs]).long().view(-1, 3)
        factors = reals.new_tensor([pair.factors for pair in pairs]).view(-1, 2)
        self.n_columns: Tensor = nn.Buffer(torch.tensor(n_columns))
        self.numbers: Tensor = nn.Buffer(torch.tensor(numbers, dtype=torch.int64))  # their columns
        # (lookups, 4): column, output, start in `lookup_values`, levels
        self.lookups: Tensor = nn.Buffer(torch.tensor(rows, dtype=torch.int64).view(-1, 4))
        self.lookup_values: Tensor = nn.Buffer(torch.cat([reals, *(at.values for at in lookups)]))
        self.pairs: Tensor = nn.Buffer(operands)  # (pairs, 3): operation and two columns
        self.pair_factors: Tensor = nn.Buffer(factors)  # (pairs, 2)
        self.register_buffer("held_out", _joined_held_out(lookups))

    @property
    def n_derived(self) -> int:
        return self.lookups.shape[0] + self.pairs.shape[0]

    @property
    def sources(self) -> Tensor:
        """(features, 2): the columns that a feature is made from, or its one column twice."""
        single = torch.cat([self.numbers, self.lookups[:, 0]])
        return torch.cat([single[:, None].expand(-1, 2), self.pairs[:, 1:]])

    @property
    def is_category(self) -> Tensor:
        """(features,): whether a feature is split into subsets."""
        ranks = self.lookups[:, 1] < 0
        before, after = ranks.new_zeros(len(self.numbers)), ranks.new_zeros(len(self.pairs))
        return torch.cat([before, ranks, after])

    @property
    def statistics(self) -> Tensor:
        """(sets, statistics in a set): their features."""
        found = (self.lookups[:, 1] >= 0).nonzero()[:, 0]
        size = len(set(map(tuple, self.lookups[found, :2].tolist())))
        return (found + len(self.numbers)).view(len(found) // size if size else 1, size)

    def made_from(self, by_column: Sequence[tuple[int, ...]]) -> list[tuple[int, ...]]:
        """For each feature, the columns of X that it is made from, given those of each column."""
        return [tuple(dict.fromkeys(by_column[a] + by_column[b])) for a, b in self.sources.tolist()]

    def of_columns(self, columns: Sequence[int]) -> Tensor:
        """The features that are these numbers."""
        return torch.searchsorted(self.numbers, self.numbers.new_tensor(columns))

    def used_by(self, members: Sequence[int]) -> Tensor:
        """The features of these members alone, in the order that a forest of them has."""
        statistics, everything = self.statistics, torch.arange(len(self.numbers) + self.n_derived)
        if len(statistics) == 1:
            return everything
        first, last = int(statistics[0, 0]), int(statistics[-1, -1])
        own = statistics[list(members)].flatten().cpu()
        return torch.cat([everything[:first], own, everything[last + 1 :]])

    def with_lookups(self, lookups: Sequence[Lookup]) -> Features:
        result = Features(int(self.n_columns), self.numbers.tolist(), lookups)
        result.pairs, result.pair_factors = self.pairs.clone(), self.pair_factors.clone()
        return result

    def narrowed(self) -> tuple[Tensor, Features]:
        """The columns that lookups and pairs read, and those features of just these columns."""
        read = torch.cat([self.lookups[:, 0], self.pairs[:, 1:].flatten()])
        columns, positions = map(torch.from_numpy, np.unique(read.numpy(), return_inverse=True))
        result = self.with_numbers(self.numbers[:0])
        result.n_columns = torch.tensor(len(columns))
        result.lookups, result.pairs = self.lookups.clone(), self.pairs.clone()
        result.lookups[:, 0] = positions[: len(self.lookups)]
        result.pairs[:, 1:] = positions[len(self.lookups) :].view(-1, 2)
        return columns, result

    def with_numbers(self, numbers: Tensor) -> Features:
        """It shares the other buffers."""
        result = Features()
        buffers_of(result).update(buffers_of(self), numbers=numbers)
        return result

    def lookup(self, feature: int) -> Lookup:
        column, output, start, n_levels = self.lookups[feature - len(self.numbers)].tolist()
        own = slice(start, start + n_levels + 1)
        held_out = None if self.held_out is None else self.held_out[own]
        return Lookup(column, self.lookup_values[own], output, held_out)

    def check(self, X: Values) -> None:
        if not isinstance(X, Tensor | Matrix):
            raise TypeError(f"X must be a tensor, not {type(X).__name__}.")
        if len(X.shape) != 2 or X.shape[1] != int(self.n_columns):
            raise ValueError(f"X must be (rows, {self.n_columns}), not {tuple(X.shape)}.")

    def all_of(self, X: Tensor) -> Tensor:
        """(rows, features), float64."""
        numbers = X[:, self.numbers].double()
        return torch.cat([numbers, self(X)], 1) if self.n_derived else numbers

    def gradient(self, X: Tensor, upstream: Tensor) -> Tensor:
        """The gradient of X, given that of `all_of(X)`. Pairs are added in a fixed order."""
        result = X.new_zeros(X.shape)
        result[:, self.numbers] = upstream[:, : len(self.numbers)]
        d_pairs = upstream.T[upstream.shape[1] - len(self.pairs) :]
        pairs = zip(self.pairs.tolist(), self.pair_factors, d_pairs, strict=True)
        for (operation, *columns), factors, d_pair in pairs:
            a, b = (X[:, columns] * factors).T
            slopes = {SUM: (1.0, 1.0), PRODUCT: (b, a), RATIO: (b.reciprocal(), -a / b / b)}
            for column, factor, slope in zip(columns, factors, slopes[operation], strict=True):
                result[:, column] += torch.where(d_pair != 0, d_pair * factor * slope, 0.0)
        return result

    def without_gradient(self, X: Tensor) -> Tensor:
        """`forward` of a detached float32 or float64 X, by a kernel if it is on the CPU."""
        if not use_kernels(X.device):
            return self(X)
        buffers, out = buffers_of(self), np.empty((X.shape[0], self.n_derived))
        arrays = (buffers[name].numpy() for name in _KERNEL_BUFFERS)
        run = partial(_features_kernel, X.contiguous().numpy(), *arrays, out)
        threads.over_ranges(run, len(out), _CELLS_PER_THREAD // max(1, out.shape[1]))
        return torch.from_numpy(out)

    def forward(self, X: Tensor) -> Tensor:
        """(rows, lookups and pairs), float64."""
        column, _, start, n_levels = self.lookups.T
        looked_up = self.lookup_values[start + level_indices(X[:, column], n_levels)]
        operation, first, second = self.pairs.T
        a, b = X[:, first] * self.pair_factors[:, 0], X[:, second] * self.pair_factors[:, 1]
        # Adding 0.0 turns -0.0 into 0.0, so that both zeros give the same infinity.
        product_or_ratio = torch.where(operation == PRODUCT, a * b, a / (b + 0.0))
        paired = torch.where(operation == SUM, a + b, product_or_ratio)
        return torch.cat([looked_up, paired.clamp(-_LARGEST, _LARGEST)], 1)


@kernel
def _features_kernel(
    X: np.ndarray,
    lookups: np.ndarray,
    lookup_values: np.ndarray,
    pairs: np.ndarray,
    factors: np.ndarray,
    out: np.ndarray,
    start: int,
    stop: int,
) -> None:
    for row in range(start, stop):
        for at in range(len(lookups)):
            code, n_levels = X[row, lookups[at, 0]], lookups[at, 3]
            level = int(code) if 0 <= code < n_levels else n_levels
            out[row, at] = lookup_values[lookups[at, 2] + level]
        for at in range(len(pairs)):
            operation = pairs[at, 0]
            a, b = X[row, pairs[at, 1]] * factors[at, 0], X[row, pairs[at, 2]] * factors[at, 1]
            value = a + b if operation == SUM else a * b if operation == PRODUCT else a / (b + 0.0)
            is_large = abs(value) > _LARGEST
            out[row, len(lookups) + at] = np.copysign(_LARGEST, value) if is_large else value


def _joined_held_out(lookups: Sequence[Lookup]) -> Tensor | None:
    present = [each.held_out for each in lookups if each.held_out is not None]
    if not present:
        return None
    blank = present[0].new_zeros(1, present[0].shape[1])
    return torch.cat(
        [blank.expand(len(values), -1) if own is None else own for _, values, _, own in lookups]
    )


def level_indices(codes: Tensor, n_levels: Tensor | int) -> Tensor:
    """Missing and unknown codes get the index after the last level."""
    known = (codes >= 0) & (codes < n_levels)
    return torch.where(known, torch.where(known, codes, 0.0).long(), n_levels)
