"""PGBM's own interface. Each `train` builds a `BoostRegressor`, kept as `estimator_`."""

from __future__ import annotations

import copy
import math
from dataclasses import replace
from os import PathLike
from typing import Any, Self

import numpy as np
import torch
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_array, column_or_1d
from torch import Tensor

import tabdet
from tabdet.compat import pgbm_draws, pgbm_functions, translation
from tabdet.estimators.base import fitted_of
from tabdet.exact import rng
from tabdet.plain_values import plain_items
from tabdet.settings import integer, one_of, require
from tabdet.table.keys import row_keys
from tabdet.trees.settings import MAX_BINS

DEFAULTS: dict[str, Any] = {
    "n_estimators": 100,
    "learning_rate": 0.1,
    "max_leaves": 32,
    "max_bin": 256,
    "min_data_in_leaf": 2,
    "min_split_gain": 0.0,
    "reg_lambda": 1.0,
    "feature_fraction": 1.0,
    "bagging_fraction": 1.0,
    "early_stopping_rounds": 100,
    "seed": 2147483647,
    "derivatives": "exact",
    "distribution": "normal",
    "tree_correlation": None,
    "monotone_constraints": None,
    "monotone_iterations": 1,
    "checkpoint": False,
    "verbose": 2,
    "device": "cpu",
    "gpu_device_id": 0,
}
_RENAMED = {
    "n_estimators": "n_estimators",
    "learning_rate": "learning_rate",
    "max_leaves": "max_leaf_nodes",
    "reg_lambda": "l2_regularization",
    "feature_fraction": "max_features",
    "bagging_fraction": "subsample",
    "seed": "random_state",
    "monotone_constraints": "monotonic_cst",
}
_DISTRIBUTION = one_of(*pgbm_draws.FAMILIES)
_LEVELS_TO_COMPARE = 100


class PGBM:
    """A stand-in for `pgbm.torch.PGBM`, on tabdet's boosted trees.

    It takes arrays or tensors, and gives float64 tensors. Each of PGBM's parameters is an
    attribute.

    Attributes
    ----------
    estimator_ : BoostRegressor
        The fitted tabdet estimator.
    train_metrics : Tensor of shape (n_rounds,)
        The metric after each round, on the training rows.
    validation_metrics : Tensor of shape (n_rounds,)
        The same on `valid_set`, if there was one.
    best_score : Tensor
        The metric on `valid_set` at the round that was kept, or 0 without one.
    """

    distribution: str
    tree_correlation: Any
    seed: int | None

    def __init__(self) -> None:
        vars(self).update(DEFAULTS)
        self.metric: Any = pgbm_functions.rmse
        self._continues = False

    def train(
        self,
        train_set: Any,
        objective: Any,
        metric: Any,
        params: dict[str, Any] | None = None,
        valid_set: Any = None,
        sample_weight: Any = None,
        eval_sample_weight: Any = None,
    ) -> Self:
        """Train the model. After `load` this adds `n_estimators` rounds, and else starts afresh.

        Parameters
        ----------
        train_set : (X, y)
            The training rows and their targets.
        objective : "mse" or function
            A function of `(yhat, y, sample_weight)` returns the gradient and the Hessian. With
            `derivatives="approx"` it returns a loss instead.
        metric : "rmse" or function
            The score that early stopping watches. A function takes `(yhat, y, sample_weight)`, and
            lower is better.
        params : dict, default=None
            PGBM's parameters, which `PGBMRegressor` lists. Here `random_state` is named `seed`, and
            `early_stopping_rounds` is among them.
        valid_set : (X, y), default=None
            Rows to validate on.
        sample_weight, eval_sample_weight : array-like, default=None
            A weight for each training row, and for each validation row.

        Returns
        -------
        self
            The model, trained.
        """
        given = _checked(params or {})
        own = self._parameters() | given
        X, y, weight = _rows(train_set, sample_weight)
        settings = _settings(own)
        if valid_set is not None:  # Without a limit PGBM trains to the end, but keeps its best.
            settings["patience"] = own["early_stopping_rounds"] or own["n_estimators"]
            valid_set = _rows(valid_set, eval_sample_weight)
        elif eval_sample_weight is not None:
            raise ValueError("eval_sample_weight needs a set of rows to validate on.")
        if callable(metric):
            has_weights = weight is not None or eval_sample_weight is not None
            settings["stopping_metric"] = pgbm_functions.Score(metric, has_weights)
        else:
            require("metric, if it is no function,", metric, one_of("rmse"))
        if callable(objective):
            is_scalar = own["derivatives"] == "approx"
            loss = pgbm_functions.Loss(objective, is_scalar, has_weights=weight is not None)
            is_weighted = loss.uses_weights(_vector(y), None if weight is None else _vector(weight))
            settings["loss"], weight = loss, weight if is_weighted else None
        else:
            require("objective, if it is no function,", objective, one_of("mse"))
        self.estimator_ = self._fitted(settings, X, y, sample_weight=weight, eval_set=valid_set)
        vars(self).update(given)
        self.objective, self.metric = objective, metric if callable(metric) else pgbm_functions.rmse
        if self.tree_correlation is None:  # It changes nothing, but scripts print it.
            self.tree_correlation = math.log10(len(y)) / 100
        self._keep_scores(has_valid_set=valid_set is not None)
        if own["checkpoint"]:
            self.save("checkpoint")
        return self

    def predict(self, X: Any, parallel: bool = True) -> Tensor:
        """Predict the target of each row.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_columns)
            Rows with the columns that training had.
        parallel : bool, default=True
            Ignored.

        Returns
        -------
        Tensor of shape (n_rows,)
            The predictions.
        """
        return torch.from_numpy(self._model.predict(_matrix(X)))

    def predict_dist(
        self,
        X: Any,
        n_forecasts: int = 100,
        parallel: bool = True,
        output_sample_statistics: bool = False,
    ) -> Any:
        """Draw plausible targets for each row, from the family that `distribution` names.

        A row's draws follow from its values and `seed`, and so are the same in every call.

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
        Tensor of shape (n_forecasts, n_rows)
            The draws, or on request a tuple of the draws, the means and the variances.
        """
        require("distribution", self.distribution, _DISTRIBUTION)
        require("n_forecasts", n_forecasts, integer(1))
        mean, std = self._moments(X := _matrix(X))
        keys = rng.draw(self._keys(X), torch.arange(n_forecasts)[:, None])
        levels = rng.uniform(self._stream("forecasts"), keys)
        draws = pgbm_draws.quantiles(self.distribution, mean, std, levels)
        return (draws, mean, std * std) if output_sample_statistics else draws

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
            Each row's score. Lower is better.
        """
        return pgbm_draws.crps_ensemble(torch.tensor(_plain(yhat_dist)).double(), _vector(y))

    def optimize_distribution(
        self, X: Any, y: Any, distributions: Any = None, tree_correlations: Any = None
    ) -> tuple[str, Any]:
        """Set `distribution` to the family with the lowest CRPS on these rows.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_columns)
            Rows with the columns that training had.
        y : array-like of shape (n_rows,)
            The true targets.
        distributions : list of str, default=None
            The families to try. None tries all.
        tree_correlations : list of float, default=None
            Ignored, with a warning.

        Returns
        -------
        (str, float)
            The new `distribution`, and `tree_correlation`, which is unchanged.
        """
        translation.note_meaningless({"tree_correlations": tree_correlations})
        names = list(pgbm_draws.FAMILIES if distributions is None else distributions)
        require("distributions", names, _DISTRIBUTION.listed())
        (mean, std), levels = self._moments(_matrix(X)), pgbm_draws.even_levels(_LEVELS_TO_COMPARE)

        def score(name: str) -> float:
            scores = self.crps_ensemble(pgbm_draws.quantiles(name, mean, std, levels), y)
            return scores.mean().nan_to_num(math.inf).item()

        self.distribution = min(names, key=score)
        return self.distribution, self.tree_correlation

    def permutation_importance(
        self, X: Any, y: Any = None, n_permutations: int = 10, levels: Any = None
    ) -> Tensor:
        """Measure how much each column matters, by shuffling it.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_columns)
            Rows with the columns that training had.
        y : array-like of shape (n_rows,), default=None
            The true targets.
        n_permutations : int, default=10
            The shuffles of each column.
        levels : object, default=None
            The third argument of `metric`.

        Returns
        -------
        Tensor of shape (n_columns, n_permutations)
            In percent, how much a shuffle raises `metric`, or without y how much it changes the
            predictions.
        """
        X, truth = _matrix(X).copy(), None if y is None else _vector(y)
        usual, keys = self.predict(X), self._keys(X)
        best = None if truth is None else self.metric(usual, truth, levels)
        result, rows = usual.new_empty(X.shape[1], n_permutations), keys.argsort().numpy()
        for column in range(X.shape[1]):
            values = X[:, column].copy()
            for number in range(n_permutations):
                sources = rng.shuffled(self._stream("permutation", column, number), keys)
                X[rows, column] = values[sources.numpy()]
                found = self.predict(X)
                if truth is None:
                    result[column, number] = (found - usual).abs().sum() / usual.abs().sum()
                else:
                    result[column, number] = float(self.metric(found, truth, levels) / best) - 1
            X[:, column] = values
        return result * 100

    def save(self, filename: str | PathLike[str]) -> None:
        """Write a tabdet model file. It holds the parameters too, but no function.

        Parameters
        ----------
        filename : str or path
            The file to write.
        """
        model = copy.copy(self._model).set_params(loss="auto", stopping_metric="loss")
        notes = {"pgbm": plain_items(self._parameters(), [])}
        model._fitted = replace(fitted_of(model), origin=fitted_of(model).origin | notes)
        model.save(filename)

    def load(self, filename: str | PathLike[str], device: Any = None) -> Self:
        """Read a model into this object. Files that PGBM itself wrote cannot be read.

        Parameters
        ----------
        filename : str or path
            A file that `save` wrote.
        device : torch.device or str, default=None
            Where to run. None is the CPU.

        Returns
        -------
        self
            The model, loaded.
        """
        model = tabdet.load(filename)
        if "pgbm" not in getattr(getattr(model, "_fitted", None), "origin", {}):
            raise ValueError(f"{filename} holds a {type(model).__name__}: use tabdet.load.")
        place = torch.device(device or "cpu")
        vars(self).update(fitted_of(model).origin["pgbm"], gpu_device_id=place.index or 0)
        self.device, self._continues = "gpu" if place.type == "cuda" else "cpu", True
        self.estimator_ = model.set_params(device=_device(self._parameters()))
        return self

    @property
    def best_iteration(self) -> int:
        """int: The rounds that were kept. It is at least 1, as scripts train again with it."""
        return max(1, int(self._model.n_iter_.max()))

    @property
    def feature_importance(self) -> Tensor:
        """Tensor of shape (n_columns,): Each column's share of the gain."""
        return torch.from_numpy(self._model.feature_importances_)

    @property
    def n_features(self) -> int:
        """int: The number of columns that training had."""
        return self._model.n_features_in_

    @property
    def _model(self) -> Any:
        if "estimator_" not in vars(self):
            raise NotFittedError("This PGBM has no model yet: call train or load.")
        return self.estimator_

    def _parameters(self) -> dict[str, Any]:
        return {name: _python(getattr(self, name)) for name in DEFAULTS}

    def _fitted(self, settings: dict[str, Any], X: Any, y: Any, **more: Any) -> Any:
        if not self._continues:
            return tabdet.BoostRegressor(**settings).fit(X, y, **more)
        earlier = fitted_of(self._model)
        settings["n_estimators"] += max(earlier.n_iter)
        # Rows may be held out only if they were before.
        share = earlier.settings["validation_fraction"]
        model = copy.copy(self._model).set_params(**settings, validation_fraction=share)
        model.set_params(warm_start=True).fit(X, y, **more)
        if fitted_of(model).uncertainty is None:
            model._fitted = replace(fitted_of(model), uncertainty=earlier.uncertainty)
        return model

    def _keep_scores(self, has_valid_set: bool) -> None:
        model, name = self._model, "rmse" if self._model.stopping_metric == "rmse" else "metric"
        history = {key: _vector(scores) for key, scores in model.history_.items()}
        self.train_metrics, self.best_score = history[f"train_{name}"], torch.tensor(0.0).double()
        if has_valid_set:
            scores = history[f"valid_{name}"]
            self.validation_metrics = scores[: int(scores.argmin()) + 1]
            self.train_metrics = self.train_metrics[: len(self.validation_metrics)]
            self.best_score = scores.new_tensor(model.validation_scores_[name])

    def _moments(self, X: np.ndarray) -> list[Tensor]:
        if fitted_of(self._model).uncertainty is None:
            raise ValueError("A distribution needs a fit on at least 30 rows, or with an eval_set.")
        return list(map(torch.from_numpy, self._model.predict(X, return_std=True)))

    def _keys(self, X: np.ndarray) -> Tensor:
        return row_keys(self._model._inputs(X, None)._asdict())

    def _stream(self, purpose: str, *steps: int) -> int:
        seed = self._model.settings_["random_state"] if self.seed is None else self.seed
        return rng.stream(seed, purpose, *steps)


def _checked(params: dict[str, Any]) -> dict[str, Any]:
    given = {name: _python(value) for name, value in params.items() if name in DEFAULTS}
    changed = {name: value for name, value in given.items() if value != DEFAULTS[name]}
    translation.note_meaningless(changed, unknown=sorted(set(params) - set(DEFAULTS)))
    return given


def _settings(own: dict[str, Any]) -> dict[str, Any]:
    """Plain trees, as PGBM's are, so that no trial is run."""
    require("distribution", own["distribution"], _DISTRIBUTION)
    require("derivatives", own["derivatives"], one_of("exact", "approx"))
    require("max_bin", own["max_bin"], integer(2))
    return {ours: own[theirs] for theirs, ours in _RENAMED.items()} | {
        "loss": "squared_error",
        "stopping_metric": "rmse",
        "patience": None,
        "min_samples_leaf": max(2, math.ceil(own["min_data_in_leaf"])),
        "max_bins": min(own["max_bin"], MAX_BINS),
        "min_split_gain": own["min_split_gain"],
        "splitter": "best",
        "n_pairs": 0,
        "n_crosses": 0,
        "verbose": int(own["verbose"] > 1),
        "device": _device(own),
    }


def _device(own: dict[str, Any]) -> str:
    """Like PGBM, this trains on the CPU where there is no GPU."""
    is_on_gpu = own["device"] == "gpu" and torch.cuda.is_available()
    return f"cuda:{own['gpu_device_id']}" if is_on_gpu else "cpu"


def _python(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value


def _plain(values: Any) -> np.ndarray:
    return values.numpy(force=True) if isinstance(values, Tensor) else np.asarray(values)


def _matrix(X: Any) -> np.ndarray:
    return check_array(_plain(X) if isinstance(X, Tensor) else X, ensure_all_finite=False)


def _vector(values: Any) -> Tensor:
    return torch.tensor(column_or_1d(_plain(values), dtype=np.float64))


def _rows(pair: Any, weight: Any) -> tuple[Any, ...]:
    """(X, y, weight), from (X, y) or from a list of one such pair."""
    pair = pair[0] if isinstance(pair, list) and len(pair) == 1 else pair
    if not isinstance(pair, tuple | list) or len(pair) != 2 or isinstance(pair[0], tuple):
        raise ValueError("The rows to train on, and those to validate on, must each be one (X, y).")
    X, y = _matrix(pair[0]), _vector(pair[1]).numpy()
    if weight is not None and (shape := np.shape(weight := _plain(weight))) != y.shape:
        raise ValueError(f"Weights must be one number for each of {len(y)} rows, not {shape}.")
    return X, y, weight
