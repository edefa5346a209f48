"""Boosting as a LightningModule."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from tabdet.learning.fitted import Fitted
from tabdet.objectives import supervised
from tabdet.objectives.problem import Data
from tabdet.parallel import workers
from tabdet.training.module import TableModule, check_task
from tabdet.trees import settings as defaults
from tabdet.trees.autotune import Trials
from tabdet.trees.booster import Booster
from tabdet.trees.categories import for_warm_start
from tabdet.trees.forest import Forest
from tabdet.trees.initial_forest import read_directions
from tabdet.trees.settings import BoostClassifierSettings, BoostRegressorSettings, BoostSettings


class BoostModule(TableModule[BoostSettings]):
    """A step is a boosting round of every member, and an epoch is ten rounds.

    Args:
        task: "classification" or "regression".
        warm_start: the `fitted` of an earlier module, to add trees to.
        **settings: as for `BoostClassifier` or `BoostRegressor`.
    """

    title = "Boosting"
    steps_per_epoch = 10  # Reporting through Lightning costs as much as a round on a small table.
    shards_rows = True
    _limit_setting = "n_estimators"
    model: Forest
    _fixed_by_first_fit = ("n_members", "max_bins", "n_pairs", "max_subset_levels")
    _chosen_by_first_fit = ("loss", "learning_rate", "max_leaf_nodes", "splitter")

    def __init__(self, task: str, *, warm_start: Fitted | None = None, **settings: Any) -> None:
        check_task(task, ("classification", "regression"))
        kind = BoostClassifierSettings if task == "classification" else BoostRegressorSettings
        super().__init__(kind(**settings), task, warm_start)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        # Lightning counts steps, for loggers and checkpoints, only through an optimiser.
        return _StepCounter(
            [torch.zeros(1)], {"lr": self.settings.learning_rate, "weight_decay": 0}
        )

    def _step(self) -> None:
        self._booster.step()
        self.optimizers().step()  # type: ignore[union-attr]
        self._close_iteration()

    def _resolve_folds(self, n_rows: int, splits_rows: bool) -> BoostSettings:
        return defaults.resolve_folds(self.settings, n_rows, splits_rows)

    def _prepare(self, data: Data, device: torch.device) -> None:
        forest, schema, target = (
            self._earlier_module(data),
            self._encoding.schema,
            self._encoding.target,
        )
        assert target is not None
        n_rows, stops_early = workers.count(len(data.table)), self._stops_early(data)
        done = [0] if forest is None else forest.n_rounds
        settings = supervised.resolve_loss(self.settings, target, data.table)
        settings = defaults.resolve_limits(settings, n_rows, stops_early, max(done))
        self.most_steps = int(settings.n_estimators) - min(done)
        if self.most_steps <= 0:
            raise ValueError(
                f"n_estimators is {settings.n_estimators}, and warm_start continues a model that "
                f"has {min(done)} rounds already. Raise n_estimators to add more."
            )
        problem = supervised.build_problem(target, data, settings, forest)
        directions = read_directions(settings.monotonic_cst, schema, problem)
        if forest is None:
            trials = Trials(problem, schema.n_levels, settings, directions, device)
            forest, settings = trials.plant_best(stops_early)
        elif self._earlier and any(directions):
            given = self._earlier.settings.get("monotonic_cst")
            narrowed = self._earlier.encoding.offset_columns.narrow("monotonic_cst", given)
            earlier = read_directions(narrowed, schema, problem)
            if ((directions != 0) & (directions != earlier)).any():
                raise ValueError(
                    "warm_start cannot add to monotonic_cst: earlier trees ignored it."
                )
        self.settings = settings
        if self._earlier is not None:
            binner = forest.binner
            binner.features = for_warm_start(binner.features, problem, self._has_new_rows)
        self._booster = Booster(forest, problem, settings, directions, device)
        self._problem, self._members = problem, self._booster.members
        data.table.forget_keys()

    def _state(self) -> dict[str, Any]:
        return super()._state() | {"trees": self._booster.state()}

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        self._booster.restore(state["trees"])

    def _best_model(self) -> Forest:
        return self._booster.forest()

    def _finish(self) -> tuple[list[int], Tensor]:
        del self._booster
        return self.model.n_rounds, self.model.column_importances()


class _StepCounter(torch.optim.Optimizer):
    def step(self, closure: Any = None) -> Any:
        return None if closure is None else closure()

    step.hooked = True  # type: ignore[attr-defined]  # Keeps torch from wrapping it for profilers.
