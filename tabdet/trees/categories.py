"""Encoding categories: frequency ranks, and out-of-fold target statistics."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from functools import cache, partial

import torch
from torch import Tensor

from tabdet.derived import statistics
from tabdet.derived.statistics import Terms
from tabdet.objectives.problem import Data, Problem
from tabdet.parallel import workers
from tabdet.trees.features import Features, Lookup, level_indices

_PRIOR_ROWS_OF_FORMAT_1 = [10.0]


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
        buckets = statistics.buckets(data, member)[rows]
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
            "may be too optimistic. A fresh fit avoids that.",
            stacklevel=1,
        )
        return features
    anew, everywhere = Statistics(problem), torch.ones_like(problem.data.folds[0].train)
    lookups = [features.lookup(len(features.numbers) + i) for i in range(len(features.lookups))]
    for i, (column, values, output, _) in enumerate(lookups):
        if output >= 0:
            n_levels = len(values) - 1
            again = anew.lookups(column, n_levels, everywhere, 0, _PRIOR_ROWS_OF_FORMAT_1)
            lookups[i] = lookups[i]._replace(held_out=again[output].held_out)
    return features.with_lookups(lookups)


class Statistics:
    """The statistics of each level of a category, from the best constant."""

    def __init__(self, problem: Problem) -> None:
        self._data, self._terms = problem.data, Terms.at(problem)
        self._buckets = cache(partial(statistics.buckets, problem.data))

    def lookups(
        self,
        column: int,
        n_levels: int,
        trains: Tensor,
        member: int,
        prior_rows: Sequence[float] = statistics.PRIOR_ROWS,
    ) -> list[Lookup]:
        """One for each output, from a member's training rows."""
        levels = level_indices(self._data.table.values[:, column], n_levels)
        bucket = torch.where(trains, self._buckets(member), -1)
        values, held_out, _ = statistics.of_levels(
            levels, n_levels + 1, self._terms, bucket, prior_rows
        )
        return [
            Lookup(column, values[:, k].contiguous(), k, held_out[..., k].float())
            for k in range(values.shape[1])
        ]
