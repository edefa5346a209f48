"""Encoding categories: frequency ranks, and out-of-fold target statistics."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from tabdet.exact import rng, sums
from tabdet.exact.sums import rounder, snap
from tabdet.objectives.problem import Data, Problem
from tabdet.parallel import workers
from tabdet.trees.features import Features, Lookup, level_indices

_PRIOR_ROWS = [4**n / 64 for n in range(8)]
_PRIOR_ROWS_OF_FORMAT_1 = [10.0]
_N_BUCKETS = 8


def ranks(codes: Tensor, column: int, n_levels: int, max_bins: int) -> Lookup:
    """The commonest levels are numbered from 0. The rest count as missing."""
    counts = workers.total(torch.bincount(level_indices(codes, n_levels), minlength=n_levels + 1))
    commonest = torch.argsort(-counts[:-1], stable=True)[:max_bins]
    values = torch.full((n_levels + 1,), torch.nan, dtype=torch.float64)
    values[commonest] = torch.arange(len(commonest), dtype=torch.float64)
    return Lookup(column, values, -1)


def training_statistics(features: Features, data: Data) -> Iterator[tuple[int, Tensor, Tensor]]:
    """For each statistic: its feature, the rows that train on it, and their values.

    Training rows are hashed into buckets, and each gets the statistic of the other buckets. Other
    rows, such as validation rows, can use the full statistic: their targets are not in it.
    """
    sets = features.statistics.tolist() if features.held_out is not None else []
    for member, own in enumerate(sets):
        trains = data.folds[member].train if len(sets) > 1 else torch.ones_like(data.folds[0].train)
        rows = trains.nonzero()[:, 0]
        buckets = _buckets(data, member)[rows]
        for feature in own:
            column, values, _, held_out = features.lookup(feature)
            assert held_out is not None
            levels = level_indices(data.table.values[rows, column], len(values) - 1)
            yield feature, rows, held_out[levels, buckets].double()


def for_warm_start(features: Features, problem: Problem, has_new_rows: bool) -> Features:
    """Files of format 1 lack out-of-fold statistics. Recompute them if the rows are the same."""
    if features.held_out is not None or not features.statistics.numel():
        return features
    if has_new_rows:
        warnings.warn(
            "This model is from tabdet 0.1, which kept too little of its statistics of categories. "
            "Any row of that fit that is here again sees its own target, so scores and intervals "
            "may be too hopeful. A fresh fit avoids that.",
            stacklevel=1,
        )
        return features
    statistics, everywhere = Statistics(problem), torch.ones_like(problem.data.folds[0].train)
    lookups = [features.lookup(len(features.numbers) + i) for i in range(len(features.lookups))]
    for i, (column, values, output, _) in enumerate(lookups):
        if output >= 0:
            n_levels = len(values) - 1
            again = statistics.lookups(column, n_levels, everywhere, 0, _PRIOR_ROWS_OF_FORMAT_1)
            lookups[i] = lookups[i]._replace(held_out=again[output].held_out)
    return features.with_lookups(lookups)


def _buckets(data: Data, member: int) -> Tensor:
    """(rows,): each row's bucket, hashed from its content so that a warm start keeps it."""
    source = rng.stream(0, "buckets", member % data.n_members)
    return rng.draw(source, data.table.units) % _N_BUCKETS


class Statistics:
    """A level's statistic is the Newton step of its rows from the best constant, shrunk to 0 when
    they are few. For squared error that is a smoothed mean of the target."""

    def __init__(self, problem: Problem) -> None:
        self._data, table = problem.data, problem.data.table
        own, n_rows = torch.arange(len(table)), workers.count(len(table))
        raw = problem.start[:, None].repeat(1, len(table))
        if problem.offset is not None:
            raw += problem.offset[:, own]
        derivatives = torch.empty((2, *raw.shape), dtype=torch.float32)
        y = problem.y[:, own].contiguous()
        problem.objective.on(own).fill_derivatives(raw, y, table.weight, derivatives)
        terms = derivatives.double().permute(2, 0, 1)  # (rows, 2, outputs)
        self._terms = snap(terms, rounder(workers.highest(terms.abs()), sums.sum_bits(n_rows)))
        self._row_hessian = workers.total(self._terms[:, 1].sum(0)) * (1 / n_rows) + 1e-30
        self._buckets: dict[int, Tensor] = {}

    def lookups(
        self,
        column: int,
        n_levels: int,
        trains: Tensor,
        member: int,
        prior_rows: Sequence[float] = _PRIOR_ROWS,
    ) -> list[Lookup]:
        """One for each output, from a member's training rows."""
        if member not in self._buckets:
            self._buckets[member] = _buckets(self._data, member)
        levels = level_indices(self._data.table.values[:, column], n_levels)
        cells = torch.where(trains, levels * _N_BUCKETS + self._buckets[member], -1) + 1
        totals = self._terms.new_zeros(1 + (n_levels + 1) * _N_BUCKETS, *self._terms.shape[1:])
        totals = workers.total(totals.index_add_(0, cells, self._terms)[1:])
        totals = totals.unflatten(0, (-1, _N_BUCKETS))  # (levels + 1, buckets, 2, outputs)
        whole = totals.sum(1, keepdim=True)
        prior = self._best_prior(totals, whole - totals, prior_rows)
        values, held_out = _steps(whole, prior)[:, 0], _steps(whole - totals, prior).float()
        return [
            Lookup(column, values[:, k].contiguous(), k, held_out[..., k])
            for k in range(len(prior))
        ]

    def _best_prior(self, own: Tensor, others: Tensor, prior_rows: Sequence[float]) -> Tensor:
        """(outputs,): the shrinkage with the lowest leave-one-bucket-out loss.

        A statistic then means the same whether many rows or few are behind it.
        """
        own, others, losses = own.flatten(0, 1), others.flatten(0, 1), []
        for n_rows in prior_rows:
            steps = _steps(others, self._row_hessian * n_rows)
            losses.append(sums.total(steps * (own[:, 0] + own[:, 1] * steps * 0.5), 0))
        return own.new_tensor(prior_rows)[(-torch.stack(losses)).argmax(0)] * self._row_hessian


def _steps(totals: Tensor, prior: Tensor) -> Tensor:
    """For totals (..., 2, outputs)."""
    return (0.0 - totals[..., 0, :]) / (totals[..., 1, :] + prior)
