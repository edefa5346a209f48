"""Lookups for categories: ranks by frequency, and statistics that leak no row's own target."""

from __future__ import annotations

import warnings
from collections.abc import Callable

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


def unleaked(
    shared: Tensor,
    write: Callable[[Tensor, int, Tensor], None],
    features: Features,
    problem: Problem,
    seed: int,
    has_new_rows: bool,
) -> list[Tensor]:
    """A copy of `shared` for each member to train on, or itself if all can use it.

    `write(copy, feature, values)` puts in a column's statistics (table's rows, outputs), from its
    first feature on. With `has_new_rows` they came from an earlier fit, and are used as they are.
    """
    firsts = (features.lookups[:, 1] == 0).nonzero()[:, 0].tolist()  # A column's outputs follow.
    if firsts and has_new_rows:
        warnings.warn(
            "warm_start keeps the first fit's statistics of categories. Any row of that fit that "
            "is here again sees its own target, so scores and intervals may be too hopeful.",
            stacklevel=1,
        )
    if has_new_rows or not firsts:
        return [shared]
    statistics, copies = Statistics(problem), []
    for member, fold in enumerate(problem.data.folds):
        copies.append(shared.clone())
        source = streams.stream(seed, "buckets", member)
        for first, (column, _, _, n) in zip(firsts, features.lookups[firsts].tolist(), strict=True):
            values = statistics.out_of_bucket(column, n, fold.train, source)
            write(copies[-1], len(features.numbers) + first, values)
    return copies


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
