"""A regressor's predictive distribution, whatever the model."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from torch import Tensor

from tabdet.estimators.base import listed_numbers, runtime_of
from tabdet.estimators.supervised import Supervised, known_cells
from tabdet.exact import rng
from tabdet.learning import distributions
from tabdet.learning.fitted import Inputs
from tabdet.learning.uncertainty import CRPS_LEVELS, Uncertainty, mean_crps
from tabdet.objectives import gaps
from tabdet.settings import integer
from tabdet.table.keys import row_keys
from tabdet.table.table import Table
from tabdet.table.target import REGRESSION
from tabdet.trees.forest import Forest


class Regressor(RegressorMixin, Supervised):
    """What every regressor has, beside the methods of its family."""

    _task = REGRESSION

    def predict(self, X: Any, return_std: bool = False, *, offset: Any = None) -> Any:
        """Predict the target of each row.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_columns)
            Rows with the columns that `fit` had.
        return_std : bool, default=False
            Whether to return the standard deviation of each prediction's error too.
        offset : float or array-like, default=None
            Added to each row's raw score, as in `fit`.

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_targets)
            The predictions. With `return_std`, a pair of such arrays: the predictions and the
            standard deviations.
        """
        if not return_std:
            return self._shaped(self._predict(X, offset)).numpy()
        return tuple(each.numpy() for each in self._moments(X, offset))

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """Compute R squared, the coefficient of determination.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_columns)
            Rows with the columns that `fit` had.
        y : array-like
            The true targets, in the form that `fit` takes.
        sample_weight : array-like of shape (n_rows,), default=None
            Each row's weight in the score.
        offset : float or array-like, default=None
            Added to each row's raw score, as in `fit`.

        Returns
        -------
        float
            At most 1. Several targets give their mean, each on the rows that have it.
        """
        predictions = self.predict(X, offset=offset)
        if self._target.n_outputs == 1:
            return r2_score(y, predictions, sample_weight=sample_weight)
        _, y, weight, keep = self._truth(y, sample_weight, len(predictions))
        return fmean(
            r2_score(y[rows, at], predictions[keep][rows, at], sample_weight=weight[rows])
            for at, rows in known_cells(y)
        )

    def predict_quantiles(
        self, X: Any, levels: Sequence[float], *, offset: Any = None
    ) -> np.ndarray:
        """Predict quantiles of each row's target.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_columns)
            Rows with the columns that `fit` had.
        levels : list of float in (0, 1)
            The quantiles to predict, such as `[0.1, 0.5, 0.9]`.
        offset : float or array-like, default=None
            Added to each row's raw score, as in `fit`.

        Returns
        -------
        ndarray of shape (n_rows, n_levels) or (n_rows, n_targets, n_levels)
            A higher level never has a lower quantile.
        """
        wanted = listed_numbers("levels", levels, "(0, 1)")
        return self._quantiles(self._inputs(X, offset), wanted)

    def predict_interval(self, X: Any, coverage: float = 0.9, *, offset: Any = None) -> np.ndarray:
        """Predict an interval for each row that is likely to hold its target.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_columns)
            Rows with the columns that `fit` had.
        coverage : float in (0, 1), default=0.9
            The share of true targets that the intervals should hold.
        offset : float or array-like, default=None
            Added to each row's raw score, as in `fit`.

        Returns
        -------
        ndarray of shape (n_rows, 2) or (n_rows, n_targets, 2)
            The lower and upper end of the central interval.
        """
        levels = self._result.spread.interval_levels(coverage)
        return self.predict_quantiles(X, levels, offset=offset)

    def predict_dist(
        self, X: Any, family: str = "normal", *, offset: Any = None
    ) -> torch.distributions.Distribution:
        """Predict a distribution for each row, from its prediction and standard deviation.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_columns)
            Rows with the columns that `fit` had.
        family : str, default="normal"
            One of "normal", "student_t", "laplace", "logistic", "gumbel", "log_normal", "gamma",
            "weibull", "poisson" or "negative_binomial". `rank_families` says which fits best.
        offset : float or array-like, default=None
            Added to each row's raw score, as in `fit`.

        Returns
        -------
        torch.distributions.Distribution
            Its batch shape is that of `predict`.
        """
        return distributions.match(family, *self._moments(X, offset))

    def sample(
        self, X: Any, n_samples: int = 1, *, random_state: int = 0, offset: Any = None
    ) -> np.ndarray:
        """Draw plausible targets for each row, from its predicted quantiles.

        Rows and targets are drawn independently of each other.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_columns)
            Rows with the columns that `fit` had.
        n_samples : int of at least 1, default=1
            The draws for each row.
        random_state : int of at least 0, default=0
            The seed of the draws.
        offset : float or array-like, default=None
            Added to each row's raw score, as in `fit`.

        Returns
        -------
        ndarray of shape (n_rows, n_samples) or (n_rows, n_targets, n_samples)
            The draws.
        """
        if not integer(1).accepts(n_samples) or not integer(0).accepts(random_state):
            raise ValueError("n_samples must be a positive integer, and random_state an integer.")
        rows = self._inputs(X, offset)
        keys = rng.draw(row_keys(rows._asdict())[:, None], torch.arange(n_samples))
        sources = [rng.stream(random_state, "sample", k) for k in range(self._target.n_outputs)]
        levels = torch.stack([rng.uniform(source, keys) for source in sources])
        return self._quantiles(rows, levels)

    def calibrate(self, X: Any, y: Any, *, offset: Any = None) -> Self:
        """Calibrate the intervals and quantiles on fresh rows, which makes them split-conformal.

        This changes the fingerprint, but not what `predict` gives.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_columns)
            Rows that played no part in the fit.
        y : array-like
            The true targets, in the form that `fit` takes.
        offset : float or array-like, default=None
            Added to each row's raw score, as in `fit`.

        Returns
        -------
        self
            The estimator, calibrated.
        """
        self._result.check_spread_is_wanted()
        fitted, table = self._result, self._read(X, y, None, offset)
        empty = Uncertainty(Forest("log"), fitted.target.n_outputs)
        uncertainty = copy.deepcopy(fitted.uncertainty or empty)
        is_poisson = fitted.settings.get("loss") == "poisson"
        predictions = fitted.predictions(table, runtime_of(self))
        table = replace(table, values=fitted.derived(table.values))
        uncertainty.calibrate(table, predictions, is_poisson)
        self._fitted = replace(fitted, uncertainty=uncertainty)
        return self

    def crps(self, X: Any, y: Any, *, sample_weight: Any = None, offset: Any = None) -> float:
        """Score the predicted distributions by the continuous ranked probability score.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_columns)
            Rows with the columns that `fit` had.
        y : array-like
            The true targets, in the form that `fit` takes.
        sample_weight : array-like of shape (n_rows,), default=None
            Each row's weight in the score.
        offset : float or array-like, default=None
            Added to each row's raw score, as in `fit`.

        Returns
        -------
        float
            The mean CRPS, from 100 quantiles, in the unit of the target. Lower is better.
        """
        table = self._read(X, y, sample_weight, offset)
        quantiles = self._quantiles(table, torch.from_numpy(CRPS_LEVELS))
        return mean_crps(quantiles.reshape(*table.target.shape, -1), table)

    def log_likelihood(
        self,
        X: Any,
        y: Any,
        family: str = "normal",
        *,
        sample_weight: Any = None,
        offset: Any = None,
    ) -> float:
        """Score the distributions of `predict_dist` by how likely they make the true targets.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_columns)
            Rows with the columns that `fit` had.
        y : array-like
            The true targets, in the form that `fit` takes.
        family : str, default="normal"
            As for `predict_dist`.
        sample_weight : array-like of shape (n_rows,), default=None
            Each row's weight in the score.
        offset : float or array-like, default=None
            Added to each row's raw score, as in `fit`.

        Returns
        -------
        float
            The mean log density, or log probability for counts. Higher is better.
        """
        return self._log_likelihoods([family], self._read(X, y, sample_weight, offset))[family]

    def rank_families(
        self, X: Any, y: Any, *, sample_weight: Any = None, offset: Any = None
    ) -> dict[str, float]:
        """Find which family of distributions fits the targets best, for `predict_dist`.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_columns)
            Rows with the columns that `fit` had.
        y : array-like
            The true targets, in the form that `fit` takes.
        sample_weight : array-like of shape (n_rows,), default=None
            Each row's weight in the score.
        offset : float or array-like, default=None
            Added to each row's raw score, as in `fit`.

        Returns
        -------
        dict
            Each family's `log_likelihood` by name, best first. One that cannot produce y has -inf.
        """
        scores = self._log_likelihoods(distributions.NAMES, self._read(X, y, sample_weight, offset))
        return dict(sorted(scores.items(), key=lambda item: -item[1]))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _shaped(self, values: Tensor) -> Tensor:
        return values[:, 0] if self._target.flat else values

    def _moments(self, X: Any, offset: Any) -> list[Tensor]:
        return list(
            map(self._shaped, self._result.moments(self._inputs(X, offset), runtime_of(self)))
        )

    def _quantiles(self, rows: Inputs | Table, levels: Tensor) -> np.ndarray:
        quantiles = self._result.quantiles(rows, levels, runtime_of(self))
        return self._shaped(quantiles).contiguous().numpy()

    def _log_likelihoods(self, names: Sequence[str], table: Table) -> dict[str, float]:
        moments = self._result.moments(table, runtime_of(self))
        y = gaps.filled(table.target)
        cells = {name: distributions.log_likelihoods(name, *moments, y) for name in names}
        return {name: gaps.mean(np.asarray(own), table) for name, own in cells.items()}
