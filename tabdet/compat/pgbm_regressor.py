"""PGBM's scikit-learn estimator."""

from __future__ import annotations

from dataclasses import dataclass
from os import PathLike
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import NotFittedError
from torch import Tensor

from tabdet.compat import pgbm_functions
from tabdet.compat.pgbm import DEFAULTS, PGBM


@dataclass(eq=False, repr=False)
class PGBMRegressor(RegressorMixin, BaseEstimator):
    """With `init_model`, the file's model predicts until `fit` continues it, and the file's
    parameters replace all but `objective`, `metric` and those that say how a fit runs."""

    objective: Any = "mse"
    metric: Any = "rmse"
    max_leaves: int = 32
    learning_rate: float = 0.1
    n_estimators: int = 100
    min_split_gain: float = 0.0
    min_data_in_leaf: int = 3
    bagging_fraction: float = 1
    feature_fraction: float = 1
    max_bin: int = 256
    reg_lambda: float = 1.0
    random_state: int | None = 2147483647
    device: str = "cpu"
    gpu_device_id: int = 0
    derivatives: str = "exact"
    distribution: str = "normal"
    checkpoint: bool = False
    tree_correlation: float | None = None
    monotone_constraints: Any = None
    monotone_iterations: int = 1
    verbose: int = 2
    init_model: str | PathLike[str] | None = None

    rmseloss_metric = staticmethod(pgbm_functions.rmse)

    def fit(
        self,
        X: Any,
        y: Any,
        eval_set: Any = None,
        sample_weight: Any = None,
        eval_sample_weight: Any = None,
        early_stopping_rounds: int | None = None,
    ) -> Self:
        """`eval_set` is `(X, y)`. The round with its least `metric` is kept."""
        given = self.get_params(deep=False) | {"seed": self.random_state}
        params = {name: value for name, value in given.items() if name in DEFAULTS}
        learner = PGBM()
        if self.init_model is not None:
            learner.load(self.init_model)
            params = {name: params[name] for name in ("device", "gpu_device_id", "verbose")}
        if self.init_model is None or early_stopping_rounds is not None:
            params["early_stopping_rounds"] = early_stopping_rounds
        self._learner = learner.train(
            (X, y), self.objective, self.metric, params, eval_set, sample_weight, eval_sample_weight
        )
        return self

    def predict(self, X: Any, parallel: bool = True) -> np.ndarray:
        return self.learner_.predict(X).numpy()

    def predict_dist(
        self,
        X: Any,
        n_forecasts: int = 100,
        parallel: bool = True,
        output_sample_statistics: bool = False,
    ) -> Any:
        """(n_forecasts, rows) draws, and on request also each row's mean and variance."""
        found = self.learner_.predict_dist(X, n_forecasts, output_sample_statistics=True)
        arrays = tuple(each.numpy() for each in found)
        return arrays if output_sample_statistics else arrays[0]

    def score(self, X: Any, y: Any, sample_weight: Any = None, parallel: bool = True) -> float:
        """R squared."""
        return super().score(X, y, sample_weight)

    def crps_ensemble(self, yhat_dist: Any, y: Any) -> Tensor:
        """Each row's continuous ranked probability score: a tensor, as in PGBM."""
        return PGBM().crps_ensemble(yhat_dist, y)

    def save(self, filename: str | PathLike[str]) -> None:
        """Write a tabdet model file, which `init_model` takes."""
        self.learner_.save(filename)

    @property
    def learner_(self) -> PGBM:
        if "_learner" in vars(self):
            return self._learner
        if self.init_model is None:
            raise NotFittedError("This PGBMRegressor is not fitted yet: call fit.")
        if vars(self).get("_loaded", [None])[0] != self.init_model:
            self._loaded = self.init_model, PGBM().load(self.init_model)
        return self._loaded[1]

    @property
    def estimator_(self) -> Any:
        """tabdet's `BoostRegressor`."""
        return self.learner_.estimator_

    @property
    def n_features_in_(self) -> int:
        return self.learner_.n_features

    def __sklearn_is_fitted__(self) -> bool:
        return "_learner" in vars(self) or self.init_model is not None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags
