"""Boosting as a LightningModule."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from tabdet.exact import threads, workers
from tabdet.training import problem as problems
from tabdet.training.fitted import Fitted
from tabdet.training.module import TableModule
from tabdet.training.problem import Data
from tabdet.trees import settings as defaults
from tabdet.trees.booster import Booster, plant
from tabdet.trees.forest import Forest
from tabdet.trees.settings import BoostSettings


class BoostModule(TableModule[BoostSettings]):
    """A step is a boosting round of every member, and an epoch is ten rounds.

    Args:
        task: "classification" or "regression".
        warm_start: the `fitted` of an earlier module, to add trees to.
        **settings: as for `BoostRegressor`.
    """

    title = "Boosting"
    steps_per_epoch = 10  # Reporting through Lightning costs as much as a round on a small table.
    model: Forest

    def __init__(self, task: str, *, warm_start: Fitted | None = None, **settings: Any) -> None:
        super().__init__(BoostSettings(**settings), task, warm_start)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        # Lightning counts steps, for loggers and checkpoints, only through an optimiser.
        return _StepCounter([torch.zeros(1)], {})

    def training_step(self, batch: int, batch_idx: int) -> None:
        def boost(member: int) -> None:
            self._booster.boost(member)
            raw = self._booster.raw[member]
            self._members[member].record(
                objective, lambda rows: raw.gather(1, rows.expand(len(raw), -1))
            )

        objective = self._problem.objective
        threads.each(boost, self._active, self.device)
        self.optimizers().step()  # type: ignore[union-attr]
        self._close_iteration()

    def _resolve_folds(self, n_rows: int, splits_rows: bool) -> BoostSettings:
        return defaults.resolve_folds(self.settings, n_rows, splits_rows)

    def _prepare(self, data: Data, device: torch.device) -> None:
        forest, target = self._earlier_module(), self._encoding.target
        assert target is not None
        done = [0] * len(data.folds) if forest is None else forest.n_rounds
        self.settings = settings = defaults.resolve_training(
            self.settings, workers.count(len(data.table)), self._stops_early(data), max(done)
        )
        limits = [int(settings.n_estimators) - n_rounds for n_rounds in done]
        if max(limits) <= 0:
            raise ValueError(
                f"n_estimators is {settings.n_estimators}, and warm_start continues a model that "
                f"has {min(done)} rounds already. Raise n_estimators to add more."
            )
        problem = problems.supervised(target, data, forest)
        if forest is None:
            n_levels = self._encoding.schema.n_levels
            forest = plant(data.table, n_levels, problem.scale, problem.start, settings)
        self._booster = Booster(
            forest, data.tables, problem.y, data.folds, problem.objective, settings, device
        )
        self.most_steps = max(limits)
        self._watch(data, problem, limits, device)

    def _best_model(self) -> Forest:
        return self._booster.forest([member.n_best for member in self._members])

    def _finish(self) -> tuple[list[int], Tensor]:
        del self._booster
        return self.model.n_rounds, self.model.column_importances()


class _StepCounter(torch.optim.Optimizer):
    def step(self, closure: Any = None) -> Any:
        return None if closure is None else closure()
