"""How far off a regressor tends to be for a row, learnt from rows that it did not train on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tabdet.exact import rng, sums
from tabdet.exact.elementary import exp, log, sqrt
from tabdet.exact.primitives import clamp, maximum
from tabdet.learning import count_quantiles
from tabdet.learning.calibration import Calibration
from tabdet.learning.early_stopping import Progress
from tabdet.objectives.problem import Data, Problem
from tabdet.objectives.settings import RegressionLossSettings
from tabdet.objectives.supervised import build_problem
from tabdet.parallel import workers
from tabdet.parallel.row_sums import mean_over_rows
from tabdet.resizable import ResizableModule
from tabdet.table import folds
from tabdet.table.table import Table
from tabdet.table.target import Target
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
    min_samples_leaf=20,
    subsample=0.75,
    max_bins=63,
    patience=15,
    splitter="best",
    n_pairs=0,
    max_subset_levels=8,
)


class Uncertainty(ResizableModule):
    """A quantile is the prediction, plus the row's spread times a quantile of the calibration.

    The spread comes from a small forest over the row and its prediction, or is constant if that
    forest is empty.
    """

    unit: Tensor  # (targets,)
    variance_power: Tensor  # Under a log link, spreads go on growing where the forest is flat.
    is_conformal: Tensor  # whether the calibration's rows played no other part
    dispersion: Tensor | None  # (targets,), if they are counts
    is_rare: Tensor | None  # likewise
    _optional = ("dispersion", "is_rare")

    def __init__(self, n_targets: int, variance_power: float = 0.0) -> None:
        super().__init__()
        self.forest, self.calibration = Forest("log"), Calibration()
        self.register_buffer("unit", torch.ones(n_targets, dtype=torch.float64))
        self.register_buffer("variance_power", self.unit.new_tensor(variance_power))
        self.register_buffer("is_conformal", torch.tensor(False))
        self.register_buffer("dispersion", None)
        self.register_buffer("is_rare", None)

    def forward(self, X: Tensor, predictions: Tensor) -> Tensor:
        """Spreads (rows, targets), for encoded X and its predictions (rows, targets)."""
        spreads = self.trend(predictions) * self.unit
        if not len(self.forest.start):
            return spreads
        return exp(self.forest(torch.cat([X.double(), predictions], 1))) * spreads

    def quantiles(self, X: Tensor, predictions: Tensor, levels: Tensor, link: str) -> Tensor:
        """(rows, targets, n), for `levels` of shape (targets, 1 or rows, n)."""
        residuals = self.calibration(levels.flatten(1)).view(levels.shape).transpose(0, 1)
        result = predictions[..., None] + self(X, predictions)[..., None] * residuals
        result = maximum(result, 0.0) if link == "log" else result
        if self.dispersion is None:
            return result
        if self.is_conformal:  # Rounding keeps the guarantee, and a family would not.
            return result.round()
        assert self.is_rare is not None
        levels = levels.transpose(0, 1).expand_as(result)
        return count_quantiles.with_counts(
            result.round(), predictions, self.dispersion, self.is_rare, levels
        )

    def trend(self, predictions: Tensor) -> Tensor:
        if not self.variance_power:
            return torch.ones_like(predictions)
        return exp(log(predictions) * (self.variance_power * 0.5))

    def calibrate(self, table: Table, predictions: Tensor, is_poisson: bool) -> None:
        """Replace the residuals by those of fresh rows."""
        is_count = is_poisson and count_quantiles.are_counts(table.target)
        self.dispersion = torch.zeros_like(self.unit) if is_count else None
        residuals = table.target - predictions
        if not self.unit.all():  # A target that was constant has no spread to scale.
            self.unit = torch.where(self.unit > 0, self.unit, 1.0)
        self.calibration.learn(residuals / self(table.values, predictions), table.weight)
        self.is_conformal.fill_(True)


class _HeldOut(NamedTuple):
    table: Table  # whose targets are residuals, and whose last columns are the predictions
    second_residuals: Tensor  # (rows, targets): of another member that held the row out, or NaN


def learn(
    problem: Problem,
    members: Sequence[Progress],
    model: nn.Module,
    n_levels: Sequence[int],
    seed: int,
) -> Uncertainty | None:
    """From each member's best predictions for its validation rows; None if there are none."""
    if problem.data.decider is None or not all(member.best_scores for member in members):
        return None
    table, second_residuals = _held_out(problem, members, model, seed)
    is_count = problem.variance_power == 1 and all(
        workers.gather(count_quantiles.are_counts(problem.data.table.target))
    )
    with workers.joined(None):
        n_targets = table.target.shape[1]
        result = Uncertainty(n_targets, problem.variance_power)
        means = table.values[:, -n_targets:]
        if is_count:
            result.dispersion, result.is_rare = count_quantiles.learn(
                table.target + means, means, table.weight
            )
        trend = result.trend(means)
        residuals, second_residuals = table.target / trend, second_residuals / trend
        result.unit = mean_over_rows(residuals.abs(), table.weight)
        unit = torch.where(result.unit > 0, result.unit, 1.0)
        sizes = replace(table, target=(residuals / unit).abs() + _FLOOR)
        spreads = _fit_forest(result, sizes, [*n_levels, *[0] * len(unit)], seed)
        both = torch.stack([residuals, second_residuals]) / unit
        if len(result.forest.start):
            power = _power(both / spreads, log(spreads), len(members))
            spreads = exp(log(spreads) * power)
            result.forest.center *= power
            result.forest.unit *= power
        first, second = both / spreads
        factor = _ensemble_factor(first, second, len(members))
        result.calibration.learn(first * factor, table.weight)
    return result


def _held_out(
    problem: Problem, members: Sequence[Progress], model: nn.Module, seed: int
) -> _HeldOut:
    data = problem.data
    predictions = [problem.predictions(member.best_raw).T.cpu() for member in members]
    table = data.eval_sets.get(data.decider or "", data.table)
    first, second = torch.full((2, *table.target.shape), torch.nan, dtype=torch.float64)
    if data.eval_sets or data.refits:  # No member saw these rows, so they judge the members' mean.
        rows = slice(None) if data.eval_sets else data.folds[0].valid
        first[rows] = problem.predictions(sums.mean_in_order([m.best_raw for m in members])).T.cpu()
    else:
        for fold, own in zip(data.folds, predictions, strict=True):
            second[fold.valid], first[fold.valid] = first[fold.valid], own
    rows = table.sample(rng.stream(seed, "spread"), _MOST_ROWS, ~first[:, 0].isnan())
    means = first[rows]
    residuals = [(table.target - each)[rows] for each in (first, second)]
    if data.refits:
        # The model has learnt the level of these rows. The level may go on moving, or stay: half
        # of the residuals keep the members' bias, and the others lose it.
        means = _at_level_of(model, problem, rows, means)
        stays = (table.keys[rows] & 1 == 1)[:, None]
        residuals[0] = torch.where(stays, table.target[rows] - means, residuals[0])
    values = torch.cat([table.values[rows].double(), means], 1)
    values, weight, first, second = map(
        workers.concatenate, (values, table.weight[rows], *residuals)
    )
    keys, units = (workers.concatenate(each[rows]) for each in (table.keys, table.units))
    if data.time is not None:  # Neighbours in time err alike, and later times are unseen.
        times = values[:, data.time].clone()
        units = torch.searchsorted(times.sort(stable=True)[0], times) * _N_PERIODS // len(times)
        values[:, data.time] = 0.0
    # An interval's rank must not hang on a few rows, however much they weigh.
    weight = weight.clamp(max=sums.total(weight, 0).item() * max(2 / len(weight), _MOST_SHARE))
    if len(np.unique(units.numpy())) < 2 * _N_MEMBERS:
        units = keys
    return _HeldOut(
        Table(values, first, weight, None, None, None, lambda: keys, lambda: units), second
    )


def _at_level_of(model: nn.Module, problem: Problem, rows: Tensor, means: Tensor) -> Tensor:
    """`means` (rows, targets), moved to the average of the model's predictions for these rows."""
    kept, weight = problem.predictions_by(model, rows), problem.data.table.weight[rows]
    new, old = (mean_over_rows(each, weight) for each in (kept, means))
    return means * (new / old) if problem.link == "log" else means + (new - old)


def _fit_forest(result: Uncertainty, sizes: Table, n_levels: Sequence[int], seed: int) -> Tensor:
    """Returns each row's spread by a member of the forest that did not train on it either."""
    spreads = torch.ones_like(sizes.target)
    if len(sizes) < _FEWEST_ROWS_FOR_TREES:
        return spreads
    data = Data(sizes, {}, folds.by_keys(sizes, seed + 1, _N_MEMBERS, 1 / _N_MEMBERS, False))
    target = Target("regression", None, spreads.shape[1], False)
    problem = build_problem(target, data, RegressionLossSettings(loss="gamma"))
    settings = replace(_SPREAD_TREES, random_state=seed, min_samples_leaf=min(20, len(sizes) // 15))
    free = torch.zeros(len(n_levels), dtype=torch.float64)
    booster = Booster(
        initial_forest(problem, n_levels, settings),
        problem,
        settings,
        free,
        free.device,
        only_decider=True,
    )
    for fold, member in zip(data.folds, booster.run(), strict=True):
        spreads[fold.valid] = problem.predictions(member.best_raw).T
    result.forest = booster.forest()
    result.forest.binner.features.held_out = None  # It is never trained further.
    return spreads


def _power(standardised: Tensor, logs: Tensor, n_members: int) -> Tensor:
    """(targets,): the power of the spreads at which quiet and noisy rows get equal residuals.

    Trees that stop early understate differences, and averaging members helps quiet rows most.
    """
    n_rows, sizes, centers = len(logs), [], []
    is_noisy = logs > sums.total(logs, 0) * (1 / n_rows)
    for half in (~is_noisy, is_noisy):
        (first, second), count = standardised * half, half.sum(0).clamp(min=1)
        size = sums.total(first.abs(), 0) / count * _ensemble_factor(first, second, n_members)
        sizes.append(log(size + _FLOOR))
        centers.append(sums.total(logs * half, 0) / count)
    slope = (sizes[1] - sizes[0]) / ((centers[1] - centers[0]).abs() + 1e-9)
    return clamp(slope, -0.25, 0.25) * (n_rows / (n_rows + _ROWS_TO_TRUST_A_POWER)) + 1.0


def _ensemble_factor(first: Tensor, second: Tensor, n_members: int) -> Tensor:
    """(targets,): how much smaller the errors of all members' mean are than one member's.

    Averaging n members removes (n - 1) / n of the variance in which they differ. Rows that two
    members held out show how much that is.
    """
    both = ~second[:, 0].isnan()
    if both.sum() < _FEWEST_ROWS_TO_COMPARE:
        return torch.ones_like(first[0])
    first, second = first[both], second[both]
    ratio = sums.total((first + second).abs(), 0) / (
        sums.total(first.abs() + second.abs(), 0) + 1e-300
    )
    return sqrt(clamp(1.0 - (1.0 - ratio * ratio) * (2 - 2 / n_members), 0.25, 1.0))
