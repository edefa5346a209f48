"""A forest before its first tree: features, bins, constraints and starting scores."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tabdet.objectives.problem import Problem
from tabdet.settings import seed_of
from tabdet.table import quantiles
from tabdet.table.schema import Schema
from tabdet.trees import categories
from tabdet.trees.binning import Binner
from tabdet.trees.features import Features, Pair
from tabdet.trees.forest import Forest
from tabdet.trees.settings import BoostSettings

# Statistics add a feature for each output, which many classes cannot afford.
_MOST_OUTPUTS_FOR_STATISTICS = 10


def initial_forest(
    problem: Problem, n_levels: Sequence[int], settings: BoostSettings, pairs: Sequence[Pair] = ()
) -> Forest:
    table, folds = problem.data.table, problem.data.folds
    affordable = len(problem.start) <= _MOST_OUTPUTS_FOR_STATISTICS
    many = [c for c, n in enumerate(n_levels) if affordable and n > int(settings.max_subset_levels)]
    lookups = [
        categories.ranks(table.values[:, column], column, levels, settings.max_bins)
        for column, levels in enumerate(n_levels)
        if levels and column not in many
    ]
    if many:
        statistics = categories.Statistics(problem)
        is_shared = all(fold.train is folds[0].train for fold in folds)
        for member, fold in enumerate(folds[:1] if is_shared else folds):
            for column in many:
                lookups += statistics.lookups(column, n_levels[column], fold.train, member)
    numbers = [column for column, levels in enumerate(n_levels) if not levels]
    forest = Forest(problem.link)
    forest.binner = Binner(Features(len(n_levels), numbers, lookups, pairs))
    sample = quantiles.sampled_columns(table, seed_of(settings))
    forest.binner.learn(sample, settings.max_bins, problem.data.time)
    forest.start = problem.start.clone()
    forest.center, forest.unit = (part.clone() for part in problem.scale)
    return forest


def read_directions(monotonic_cst: Any, schema: Schema, problem: Problem) -> Tensor:
    """(columns,): 1 where predictions may only rise with the column, -1 only fall, else 0."""
    n_columns = len(schema.kinds)
    names = schema.names or tuple(map(str, range(n_columns)))
    if hasattr(monotonic_cst, "items"):  # a dict, or a pandas Series by name
        given = {str(name): direction for name, direction in monotonic_cst.items()}
        if unknown := sorted(set(given) - set(names)):
            raise ValueError(f"monotonic_cst names columns that X lacks: {unknown}.")
        directions = [given.get(name, 0) for name in names]
    else:
        directions = [0] * n_columns if monotonic_cst is None else list(monotonic_cst)
    if len(directions) != n_columns or any(each not in (-1, 0, 1) for each in directions):
        raise ValueError(f"monotonic_cst must give -1, 0 or 1 for each of the {n_columns} columns.")
    for name, direction, levels in zip(names, directions, schema.n_levels, strict=True):
        if direction and levels:
            raise ValueError(f"monotonic_cst constrains {name!r}, but categories have no order.")
    target = problem.target
    if any(directions) and target and target.is_classification and target.n_outputs > 2:
        raise ValueError(
            "monotonic_cst cannot hold for the probabilities of three or more classes."
        )
    return torch.tensor([float(each) for each in directions], dtype=torch.float64)
