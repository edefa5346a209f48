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
    """A stand-in for `pgbm.torch.PGBMRegressor`, on tabdet's boosted trees.

    Parameters
    ----------
    objective : "mse" or function, default="mse"
        The loss, as for `PGBM.train`.
    metric : "rmse" or function, default="rmse"
        The score that early stopping watches, as for `PGBM.train`.
    max_leaves : int, default=32
        The most leaves in a tree.
    learning_rate : float, default=0.1
        The factor on the values of each tree.
    n_estimators : int, default=100
        The most boosting rounds.
    min_split_gain : float, default=0.0
        The gain that a split must exceed.
    min_data_in_leaf : int, default=3
        The fewest rows in a leaf. At least 2 are kept.
    bagging_fraction : float in (0, 1], default=1
        The share of rows drawn for each tree.
    feature_fraction : float in (0, 1], default=1
        The share of columns drawn for each split.
    max_bin : int of at least 2, default=256
        The most bins for a column. At most 255 are used.
    reg_lambda : float, default=1.0
        The L2 penalty on leaf values.
    random_state : int or None, default=2147483647
        The seed of every random draw.
    device : {"cpu", "gpu"}, default="cpu"
        Where to train. The CPU stands in for a GPU that is absent.
    gpu_device_id : int, default=0
        Which GPU to use.
    derivatives : {"exact", "approx"}, default="exact"
        Whether `objective` returns derivatives, or a loss for torch to differentiate.
    distribution : str, default="normal"
        The family that `predict_dist` draws from: "normal", "studentt", "laplace", "logistic",
        "gumbel", "lognormal", "gamma", "weibull", "poisson" or "negativebinomial".
    checkpoint : bool, default=False
        Whether to save the model as the file "checkpoint" when the fit ends.
    tree_correlation, monotone_iterations
        Ignored, with a warning.
    monotone_constraints : list of int, default=None
        For each column: 1 if predictions may only rise with it, -1 if they may only fall, or 0.
    verbose : int, default=2
        2 shows a progress bar, and less nothing.
    init_model : str or path, default=None
        A file that `save` wrote. Its model predicts until `fit` continues it. Its parameters
        replace all but `objective`, `metric` and those that say how a fit runs.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from tabdet.compat import PGBMRegressor
    >>> X, y = load_diabetes(return_X_y=True)
    >>> model = PGBMRegressor(n_estimators=30, max_leaves=4).fit(X[:350], y[:350])
    >>> model.predict_dist(X[350:], n_forecasts=200).shape
    (200, 92)
    """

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
        """Train the model.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_columns)
            The training rows.
        y : array-like of shape (n_rows,)
            Their targets.
        eval_set : (X, y), default=None
            Rows to validate on. The round with their lowest `metric` is kept.
        sample_weight, eval_sample_weight : array-like, default=None
            A weight for each training row, and for each validation row.
        early_stopping_rounds : int, default=None
            The rounds without improvement after which training stops. None trains to the end.

        Returns
        -------
        self
            The estimator, fitted.
        """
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
        """Predict the target of each row.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_columns)
            Rows with the columns that training had.
        parallel : bool, default=True
            Ignored.

        Returns
        -------
        ndarray of shape (n_rows,)
            The predictions.
        """
        return self.learner_.predict(X).numpy()

    def predict_dist(
        self,
        X: Any,
        n_forecasts: int = 100,
        parallel: bool = True,
        output_sample_statistics: bool = False,
    ) -> Any:
        """Draw plausible targets for each row, from the family that `distribution` names.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_columns)
            Rows with the columns that training had.
        n_forecasts : int of at least 1, default=100
            The draws for each row.
        parallel : bool, default=True
            Ignored.
        output_sample_statistics : bool, default=False
            Whether to return each row's mean and variance too.

        Returns
        -------
        ndarray of shape (n_forecasts, n_rows)
            The draws, or on request a tuple of the draws, the means and the variances.
        """
        found = self.learner_.predict_dist(X, n_forecasts, output_sample_statistics=True)
        arrays = tuple(each.numpy() for each in found)
        return arrays if output_sample_statistics else arrays[0]

    def score(self, X: Any, y: Any, sample_weight: Any = None, parallel: bool = True) -> float:
        """Compute R squared, the coefficient of determination.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_columns)
            Rows with the columns that training had.
        y : array-like of shape (n_rows,)
            The true targets.
        sample_weight : array-like of shape (n_rows,), default=None
            Each row's weight in the score.
        parallel : bool, default=True
            Ignored.

        Returns
        -------
        float
            At most 1.
        """
        return super().score(X, y, sample_weight)

    def crps_ensemble(self, yhat_dist: Any, y: Any) -> Tensor:
        """Score draws by the continuous ranked probability score.

        Parameters
        ----------
        yhat_dist : array-like of shape (n_forecasts, n_rows)
            Draws, as from `predict_dist`.
        y : array-like of shape (n_rows,)
            The true targets.

        Returns
        -------
        Tensor of shape (n_rows,)
            Each row's score, as a tensor like PGBM's. Lower is better.
        """
        return PGBM().crps_ensemble(yhat_dist, y)

    def save(self, filename: str | PathLike[str]) -> None:
        """Write a tabdet model file, which `init_model` takes.

        Parameters
        ----------
        filename : str or path
            The file to write.
        """
        self.learner_.save(filename)

    @property
    def learner_(self) -> PGBM:
        """PGBM: The trained model, with PGBM's own interface."""
        if "_learner" in vars(self):
            return self._learner
        if self.init_model is None:
            raise NotFittedError("This PGBMRegressor is not fitted yet: call fit.")
        if vars(self).get("_loaded", [None])[0] != self.init_model:
            self._loaded = self.init_model, PGBM().load(self.init_model)
        return self._loaded[1]

    @property
    def estimator_(self) -> Any:
        """BoostRegressor: The fitted tabdet estimator."""
        return self.learner_.estimator_

    @property
    def n_features_in_(self) -> int:
        """int: The number of columns that `fit` had."""
        return self.learner_.n_features

    def __sklearn_is_fitted__(self) -> bool:
        return "_learner" in vars(self) or self.init_model is not None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags
