"""Differentiable trees as a LightningModule."""

from __future__ import annotations

import copy
from typing import Any

import torch
from torch import Tensor, nn

from tabdet.learning.fitted import Fitted
from tabdet.learning.gradient import GradientModule
from tabdet.objectives import supervised
from tabdet.objectives.problem import Data, Problem
from tabdet.soft import settings as defaults
from tabdet.soft.forest import SoftForest
from tabdet.soft.settings import SoftClassifierSettings, SoftRegressorSettings, SoftSettings
from tabdet.training.module import check_task
from tabdet.trees.autotune import Trials
from tabdet.trees.booster import Booster
from tabdet.trees.categories import for_warm_start, training_statistics
from tabdet.trees.settings import resolve_folds


class SoftForestModule(GradientModule[SoftSettings]):
    """Boosts a compact forest while it is set up. A step is then a batch for every member.

    Args:
        task: "classification" or "regression".
        warm_start: the `fitted` of an earlier module, whose trees are trained on.
        **settings: as for `SoftForestClassifier` or `SoftForestRegressor`.
    """

    title = "Soft forest"
    model: SoftForest
    _fixed_by_first_fit = ("n_members", "boosting_rate", *defaults.TREE_SETTINGS)
    _chosen_by_first_fit = ("loss",)

    def __init__(self, task: str, *, warm_start: Fitted | None = None, **settings: Any) -> None:
        check_task(task, ("classification", "regression"))
        kind = SoftClassifierSettings if task == "classification" else SoftRegressorSettings
        super().__init__(kind(**settings), task, warm_start)

    @property
    def _weights(self) -> nn.ParameterList:
        return self.weights

    def _resolve_folds(self, n_rows: int, splits_rows: bool) -> SoftSettings:
        return resolve_folds(self.settings, n_rows, splits_rows)

    def _prepare(self, data: Data, device: torch.device) -> None:
        forest, target = self._earlier_module(data), self._encoding.target
        assert target is not None
        self.settings = supervised.resolve_loss(self.settings, target, data.table)
        problem = supervised.build_problem(target, data, self.settings, forest and forest._source)
        if forest is None:
            forest = self._boosted(problem, device)
        else:
            binner = forest._source.binner
            binner.features = for_warm_start(binner.features, problem, self._has_new_rows)
        settings = self.settings = defaults.resolve_training(
            self.settings, len(data.table), len(forest._source.left), self._stops_early(data)
        )
        self._X = self._training_features(forest, data).to(device)
        update_factors = list(map(defaults.update_factors, forest._layouts, forest._flat_weights()))
        self.forest = forest.to(device)
        self.weights = nn.ParameterList(each.detach() for each in forest._flat_weights())
        self._start_descent(problem, update_factors, device, is_trained=True)
        for layout, weights in zip(forest._layouts, self.weights, strict=True):
            widths = weights.detach().split(layout.sizes)[1]
            if not widths.any():
                widths.fill_(settings.gate_width)

    def _boosted(self, problem: Problem, device: torch.device) -> SoftForest:
        n_levels, n_rows = self._encoding.schema.n_levels, len(problem.data.table)
        boosting = defaults.for_boosting(self.settings, n_rows, len(problem.start))
        free = torch.zeros(len(n_levels), dtype=torch.float64)
        trials = Trials(problem, n_levels, boosting, free, device)
        forest, boosting = trials.plant_best(stops_early=problem.data.decider is not None)
        self.settings = defaults.with_trees_of(boosting, self.settings)
        booster = Booster(forest, problem, boosting, free, device, only_decider=True)
        booster.run()
        return SoftForest.from_forest(booster.forest(), gate_width=0)

    def _training_features(self, forest: SoftForest, data: Data) -> Tensor:
        """(all rows, features)."""
        features = forest._source.binner.features
        X = features.all_of(data.joined("values"))
        for feature, rows, values in training_statistics(features, data):
            X[rows, feature] = values
        return X

    def _run(self, weights: dict[int, Tensor], rows: Tensor) -> Tensor:
        """(members, outputs, rows), for `rows` (members, rows)."""
        return self.forest._run(
            [self._X.index_select(0, own) for own in rows], weights, self._group
        )

    def _backward(self, active: list[int], rows: Tensor) -> None:
        sums = self._run({member: self.weights[member] for member in active}, rows)
        scores = (sums.detach() + self.forest._source.start[:, None]).transpose(0, 1)
        objective, *terms = self._loss_terms(scores, rows, self._weight[rows] * (1 / rows.shape[1]))
        self.manual_backward(
            sums, objective.slopes(*terms).unflatten(1, rows.shape).transpose(0, 1)
        )

    def _scores(self, member: int, weights: Tensor, rows: Tensor) -> Tensor:
        return self._run({member: weights}, rows[None])[0] + self.forest._source.start[:, None]

    def _best_model(self) -> SoftForest:
        model = copy.deepcopy(self.forest).cpu()
        members = zip(self._best, self._members, strict=True)
        model._set_flat_weights([torch.zeros_like(w) if m.is_constant else w for w, m in members])
        return model

    def _center_of(self, model: SoftForest) -> Tensor:
        return model._source.center

    def _finish(self) -> tuple[list[int], Tensor]:
        del self.forest, self.weights, self._X
        return self._end_descent(), self.model._source.column_importances()
