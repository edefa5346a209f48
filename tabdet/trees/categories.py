"""Lookups for categories: ranks by frequency, and statistics that leak no row's own target."""

from __future__ import annotations

from collections.abc import Iterator

import torch
from torch import Tensor

from tabdet.exact import streams, sums, workers
from tabdet.exact.sums import rounder, snap
from tabdet.objectives.problem import Problem
from tabdet.trees.features import Features, Lookup, level_indices

_PRIOR_ROWS = 10.0
_N_BUCKETS = 8


def ranks(codes: Tensor, column: int, n_levels: int, max_bins: int) -> Lookup:
    """The commonest levels are numbered from 0. The rest count as missing."""
    counts = workers.total(torch.bincount(level_indices(codes, n_levels), minlength=n_levels + 1))
    commonest = torch.argsort(-counts[:-1], stable=True)[:max_bins]
    values = torch.full((n_levels + 1,), torch.nan, dtype=torch.float64)
    values[commonest] = torch.arange(len(commonest), dtype=torch.float64)
    return Lookup(column, values, -1)


def unleaked(features: Features, problem: Problem, seed: int) -> Iterator[list[tuple[int, Tensor]]]:
    """For each member, the statistics that it trains on: a column's first feature, and its values
    (table's rows, outputs). Nothing, if no feature depends on the targets."""
    firsts = (features.lookups[:, 1] == 0).nonzero()[:, 0].tolist()  # A column's outputs follow.
    if not firsts:
        return
    statistics, lookups = Statistics(problem), features.lookups[firsts].tolist()
    for member, fold in enumerate(problem.data.folds):
        source = streams.stream(seed, "buckets", member)
        yield [
            (len(features.numbers) + first, statistics.out_of_bucket(column, n, fold.train, source))
            for first, (column, _, _, n) in zip(firsts, lookups, strict=True)
        ]


class Statistics:
    """A level's statistic is the Newton step of its rows from the best constant, shrunk to 0 when
    they are few. For squared error that is a smoothed mean of the target."""

    def __init__(self, problem: Problem) -> None:
        self._table = table = problem.data.table
        own, n_rows = torch.arange(len(table)), workers.count(len(table))
        raw = problem.start[:, None].repeat(1, len(table))
        if problem.offset is not None:
            raw += problem.offset[:, own]
        derivatives = torch.empty((2, *raw.shape), dtype=torch.float32)
        y = problem.y[:, own].contiguous()
        problem.objective.on(own).fill_derivatives(raw, y, table.weight, derivatives)
        terms = derivatives.double().permute(2, 0, 1)  # (rows, 2, outputs)
        self._terms = snap(terms, rounder(workers.highest(terms.abs()), sums.sum_bits(n_rows)))
        self._prior = workers.total(self._terms[:, 1].sum(0)) * (_PRIOR_ROWS / n_rows) + 1e-30

    def lookups(self, column: int, n_levels: int) -> list[Lookup]:
        """From all rows, for prediction: one for each output."""
        levels = level_indices(self._table.values[:, column], n_levels)
        steps = self._steps(self._totals(levels, self._terms, n_levels + 1))
        return [Lookup(column, values.contiguous(), k) for k, values in enumerate(steps.T)]

    def out_of_bucket(self, column: int, n_levels: int, trains: Tensor, source: int) -> Tensor:
        """(rows, outputs), from the training rows alone. These fall into buckets, by group if
        there are groups, and each is given the statistic of the other buckets."""
        table = self._table
        levels = level_indices(table.values[:, column], n_levels)
        buckets = (
            streams.draw(source, table.keys if table.groups is None else table.groups) % _N_BUCKETS
        )
        cells = levels * _N_BUCKETS + buckets
        totals = self._totals(cells[trains], self._terms[trains], (n_levels + 1) * _N_BUCKETS)
        everywhere = totals.unflatten(0, (-1, _N_BUCKETS)).sum(1)
        return self._steps(everywhere[levels] - totals[cells] * trains[:, None, None])

    def _totals(self, cells: Tensor, terms: Tensor, n_cells: int) -> Tensor:
        return workers.total(terms.new_zeros(n_cells, *terms.shape[1:]).index_add_(0, cells, terms))

    def _steps(self, totals: Tensor) -> Tensor:
        return (0.0 - totals[:, 0]) / (totals[:, 1] + self._prior)
