"""A forest before its first tree: features, bins, constraints and starting scores."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tabdet.derived.statistics import distinct_trains
from tabdet.learning import column_settings, outcome_checks
from tabdet.objectives.problem import Problem
from tabdet.settings import seed_of
from tabdet.table import quantiles
from tabdet.table.schema import Schema
from tabdet.table.target import SURVIVAL
from tabdet.trees import categories
from tabdet.trees.binning import Binner
from tabdet.trees.features import Features, Pair
from tabdet.trees.forest import Forest
from tabdet.trees.settings import BoostSettings

# Statistics add a feature for each output, which many classes cannot afford.
MOST_OUTPUTS_FOR_STATISTICS = 10


def initial_forest(
    problem: Problem, n_levels: Sequence[int], settings: BoostSettings, pairs: Sequence[Pair] = ()
) -> Forest:
    table = problem.data.table
    affordable = len(problem.start) <= MOST_OUTPUTS_FOR_STATISTICS
    many = [c for c, n in enumerate(n_levels) if affordable and n > int(settings.max_subset_levels)]
    lookups = [
        categories.ranks(table.values[:, column], column, levels, int(settings.max_bins))
        for column, levels in enumerate(n_levels)
        if levels and column not in many
    ]
    if many:
        statistics = categories.Statistics(problem)
        for member, trains in enumerate(distinct_trains(problem.data)):
            for column in many:
                lookups += statistics.lookups(column, n_levels[column], trains, member)
    numbers = [column for column, levels in enumerate(n_levels) if not levels]
    forest = Forest(problem.link)
    forest.binner = Binner(Features(len(n_levels), numbers, lookups, pairs))
    sample = quantiles.sampled_columns(table, seed_of(settings))
    first, n_of_text = problem.data.n_columns, problem.data.added.n_of_text
    of_text = range(first, first + n_of_text)
    time, of_events = problem.data.time, None
    if time is not None and problem.target is not None and problem.target.task == SURVIVAL:
        events = outcome_checks.informative_rows(table, SURVIVAL)
        of_events = quantiles.sorted_sample(table, table.values[:, time], events)
    forest.binner.learn(sample, int(settings.max_bins), time, of_text, of_events)
    forest.start = problem.start.clone()
    forest.center, forest.unit = (part.clone() for part in problem.scale)
    return forest


def read_directions(monotonic_cst: Any, schema: Schema, problem: Problem) -> Tensor:
    """(columns,): 1 where predictions may only rise with the column, -1 only fall, else 0."""
    directions = column_settings.directions(monotonic_cst, schema)
    directions += [0] * len(problem.data.added.sources)
    tasks = problem.target.each_task if problem.target else ()
    if any(directions) and any(task.is_classification and task.n_outputs > 2 for task in tasks):
        raise ValueError(
            "monotonic_cst cannot hold for the probabilities of three or more classes."
        )
    return torch.tensor([float(each) for each in directions], dtype=torch.float64)
