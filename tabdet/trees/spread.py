"""A regressor's spread: the expected size of a row's error, learnt from held-out rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from tabdet.exact import rng, sums
from tabdet.exact.elementary import exp, log, sqrt
from tabdet.exact.primitives import clamp
from tabdet.learning import count_quantiles, held_out
from tabdet.learning.ensemble_learner import EnsembleLearner
from tabdet.learning.fitted import Fitted
from tabdet.learning.learner import Stages
from tabdet.learning.uncertainty import Uncertainty
from tabdet.objectives import gaps, supervised
from tabdet.objectives.problem import Data, Problem
from tabdet.objectives.settings import RegressionLossSettings
from tabdet.parallel import workers
from tabdet.parallel.row_sums import mean_over_rows
from tabdet.settings import seed_of
from tabdet.table import folds, matrix
from tabdet.table.sparse_matrix import gathered
from tabdet.table.table import Table
from tabdet.table.target import REGRESSION, Target
from tabdet.trees.booster import Booster
from tabdet.trees.forest import Forest
from tabdet.trees.initial_forest import initial_forest
from tabdet.trees.settings import BoostSettings

_MOST_ROWS = 50_000
_FEWEST_ROWS_FOR_TREES = 60
_FEWEST_ROWS_TO_COMPARE = 30
_ROWS_TO_TRUST_A_POWER = 1000
_FLOOR = 0.002  # of the mean |residual|, added to each so that none is 0; more widens quiet rows
_N_MEMBERS, _N_PERIODS = 4, 12
_MOST_SHARE = 0.002  # of all weight, for one row
_SPREAD_TREES = BoostSettings(
    n_estimators=300,
    learning_rate=0.1,
    max_leaf_nodes=12,
    subsample=0.75,
    max_bins=63,
    patience=15,
    splitter="best",
    n_pairs=0,
    max_subset_levels=8,
)


class _LocalBooster(Booster):
    """Every worker has gathered all of the spread's rows, so each boosts alone."""

    def step(self) -> None:
        with workers.joined(None):
            super().step()


def learn(learner: EnsembleLearner, fitted: Fitted) -> Stages[Uncertainty | None]:
    """From each member's best predictions for its validation rows; None if there are none."""
    problem, seed = learner.problem, seed_of(learner.settings)
    n_members = problem.data.n_members
    if not (problem.has_spread and held_out.has_rows(learner)):
        return None
    table, second_residuals = _residuals(learner, fitted.module, seed)
    if table.target.isnan().all(0).any():
        return None
    is_count = problem.variance_power == 1 and all(
        workers.gather(count_quantiles.are_counts(problem.data.table.target))
    )
    with workers.joined(None):
        n_targets = table.target.shape[1]
        result = Uncertainty(Forest("log"), n_targets, problem.variance_power)
        means = table.values[:, list(range(table.values.shape[1])[-n_targets:])]
        if is_count:
            result.dispersion, result.is_rare = gaps.by_target(
                count_quantiles.learn, table.target + means, means, table.weight
            )
        residuals = torch.stack([table.target, second_residuals]) / result.trend(means)
        result.unit = gaps.by_target(mean_over_rows, residuals[0].abs(), table.weight)
        both = residuals / torch.where(result.unit > 0, result.unit, 1.0)
        sizes = replace(table, target=both[0].abs() + _FLOOR)
        booster = _booster(sizes, fitted.encoding.schema.n_levels, seed)
    spreads = torch.ones_like(sizes.target)
    if booster is not None:
        yield booster
        # Each row's spread comes from a member of this forest that did not train on it either.
        for fold, member in zip(booster.problem.data.folds, booster.members, strict=True):
            spreads[fold.valid] = booster.problem.predictions(member.best_raw).T
        result.forest = booster.result()
        result.forest.binner.features.held_out = None  # It is never trained further.
        power = gaps.by_target(partial(_power, n_members), *both / spreads, log(spreads))
        spreads = exp(log(spreads) * power)
        result.forest.center *= power
        result.forest.unit *= power
    first, second = both / spreads
    factor = gaps.by_target(partial(_ensemble_factor, n_members), first, second)
    with workers.joined(None):
        result.calibration.learn(first * factor, table.weight)
    return result


def _residuals(learner: EnsembleLearner, model: nn.Module, seed: int) -> tuple[Table, Tensor]:
    """A table whose targets are residuals and whose last columns are the predictions; and the
    residuals (rows, targets) of a second member that held the row out, or NaN."""
    problem, data = learner.problem, learner.problem.data
    table, (first, second) = held_out.table_of(data), held_out.by_row(learner, problem.predictions)
    rows, y = gaps.sample(table, rng.stream(seed, "spread"), _MOST_ROWS, ~first[:, 0].isnan())
    means = first[rows]
    residuals = [y - each[rows] for each in (first, second)]
    if data.refits:
        # The final model has trained on these rows, so it has their mean right. In the future that
        # mean may drift again, or stay: half of the residuals keep the validating members' bias.
        means = _at_level_of(model, problem, rows, means)
        stays = (table.keys[rows] & 1 == 1)[:, None]
        residuals[0] = torch.where(stays, y - means, residuals[0])
    values = gathered(matrix.beside(table.values[rows], [means]))
    weight, first, second = map(workers.concatenate, (table.weight[rows], *residuals))
    keys, units = (workers.concatenate(each[rows]) for each in (table.keys, table.units))
    if data.time is not None:  # Hold out whole periods, and hide the time: later ones are unseen.
        times = values[:, data.time].clone()
        units = torch.searchsorted(times.sort(stable=True)[0], times) * _N_PERIODS // len(times)
        values = matrix.with_columns(values, [(data.time, np.zeros(len(times)))])
    # An interval's rank must not hang on a few rows, however much they weigh.
    weight = weight.clamp(max=sums.total(weight, 0).item() * max(2 / len(weight), _MOST_SHARE))
    if len(np.unique(units.numpy())) < 2 * _N_MEMBERS:
        units = keys
    return Table(values, first, weight, None, None, None, lambda: keys, lambda: units), second


def _at_level_of(model: nn.Module, problem: Problem, rows: Tensor, means: Tensor) -> Tensor:
    """`means` (rows, targets), moved to the average of the model's predictions for these rows."""
    kept, weight = problem.predictions_by(model, rows), problem.data.table.weight[rows]
    new, old = (mean_over_rows(each, weight) for each in (kept, means))
    return means * (new / old) if problem.link == "log" else means + (new - old)


def _booster(sizes: Table, n_levels: Sequence[int], seed: int) -> Booster | None:
    """For a forest that predicts the size of a residual. Columns beyond `n_levels` are numbers."""
    n_levels = [*n_levels, *[0] * (sizes.values.shape[1] - len(n_levels))]
    if len(sizes) < _FEWEST_ROWS_FOR_TREES:
        return None
    data = Data(sizes, {}, folds.by_keys(sizes, seed + 1, _N_MEMBERS, 1 / _N_MEMBERS, False))
    target = Target(REGRESSION, None, sizes.target.shape[1], False)
    problem, _ = supervised.build(target, data, RegressionLossSettings(loss="gamma"))
    settings = replace(_SPREAD_TREES, random_state=seed, min_samples_leaf=min(20, len(sizes) // 15))
    free = torch.zeros(len(n_levels), dtype=torch.float64)
    forest = initial_forest(problem, n_levels, settings)
    return _LocalBooster(forest, problem, settings, free, free.device, stage="spread")


def _power(n_members: int, first: Tensor, second: Tensor, logs: Tensor) -> Tensor:
    """(targets,): the exponent of the spreads that equalises low- and high-spread residuals.

    Trees that stop early understate differences, and averaging members helps low-spread rows most.
    """
    n_rows, sizes, centers = len(logs), [], []
    is_noisy = logs > sums.total(logs, 0) * (1 / n_rows)
    for half in (~is_noisy, is_noisy):
        own, count = first * half, half.sum(0).clamp(min=1)
        size = sums.total(own.abs(), 0) / count * _ensemble_factor(n_members, own, second * half)
        sizes.append(log(size + _FLOOR))
        centers.append(sums.total(logs * half, 0) / count)
    slope = (sizes[1] - sizes[0]) / ((centers[1] - centers[0]).abs() + 1e-9)
    return clamp(slope, -0.25, 0.25) * (n_rows / (n_rows + _ROWS_TO_TRUST_A_POWER)) + 1.0


def _ensemble_factor(n_members: int, first: Tensor, second: Tensor) -> Tensor:
    """(targets,): how much smaller the errors of all members' mean are than one member's.

    Rows that two members held out show that.
    """
    both = ~second[:, 0].isnan()
    if both.sum() < _FEWEST_ROWS_TO_COMPARE:
        return torch.ones_like(first[0])
    first, second = first[both], second[both]
    ratio = sums.total((first + second).abs(), 0) / (
        sums.total(first.abs() + second.abs(), 0) + 1e-300
    )
    return sqrt(clamp(1.0 - (1.0 - ratio * ratio) * held_out.extrapolation(n_members), 0.25, 1.0))
