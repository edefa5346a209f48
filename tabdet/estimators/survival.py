"""Right-censored times to an event, as a scikit-learn estimator."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tabdet.estimators.base import listed_numbers
from tabdet.estimators.boost import BoostOfScores
from tabdet.estimators.docstrings import documented
from tabdet.learning.baseline import Baseline
from tabdet.table.table import Rows
from tabdet.table.target import SURVIVAL
from tabdet.trees.settings import BoostSurvivalSettings


@documented
@dataclass(kw_only=True, eq=False, repr=False)
class BoostSurvival(BoostOfScores, BoostSurvivalSettings):
    """Gradient-boosted trees for the time until an event, such as churn or a failure.

    It is a Cox model with proportional hazards, for right-censored rows. `y` has two columns: the
    time, and 1 if the event happened then or 0 if the row is censored. It may also be
    scikit-survival's structured array. `predict` gives a risk, which is the logarithm of the
    relative hazard: higher is sooner.

    Examples
    --------
    >>> import numpy as np
    >>> import tabdet
    >>> rng = np.random.RandomState(0)
    >>> X = rng.normal(size=(400, 3))
    >>> time = rng.exponential(np.exp(-X[:, 0])).round(3)
    >>> y = np.column_stack([np.minimum(time, 2), time < 2])  # The study ends at time 2.
    >>> model = tabdet.BoostSurvival(n_members=1).fit(X[:300], y[:300])
    >>> round(model.score(X[300:], y[300:]), 2)
    0.63
    >>> model.predict_survival(X[300:301], times=[0.5, 1]).round(2)
    array([[0.91, 0.8 ]])
    """

    _task = SURVIVAL

    def predict_survival(self, X: Any, times: Sequence[float], *, offset: Any = None) -> np.ndarray:
        """Predict each row's survival curve.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_columns)
            Rows with the columns that `fit` had.
        times : list of float of at least 0
            Where to evaluate the curve, in the unit of the training times.
        offset : float or array-like, default=None
            Added to each row's raw score, as in `fit`.

        Returns
        -------
        ndarray of shape (n_rows, n_times)
            The probability that the event comes after each time. It never rises with time.
        """
        wanted, baseline = listed_numbers("times", times, "[0, inf)"), self._baseline
        return baseline(self._predict(X, offset), wanted).numpy()

    def predict_quantiles(
        self, X: Any, levels: Sequence[float], *, offset: Any = None
    ) -> np.ndarray:
        """Predict the time by which the event has happened with a given probability.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_columns)
            Rows with the columns that `fit` had.
        levels : list of float in (0, 1)
            The probabilities. `[0.5]` gives the median survival time.
        offset : float or array-like, default=None
            Added to each row's raw score, as in `fit`.

        Returns
        -------
        ndarray of shape (n_rows, n_levels)
            The times. One is infinite if the row's curve does not fall that far within the training
            times.
        """
        wanted = listed_numbers("levels", levels, "(0, 1)")
        return self._baseline.quantiles(self._predict(X, offset), wanted).numpy()

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """Compute Harrell's concordance index.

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
            1 if the risks order all events correctly, and 0.5 by chance.
        """
        return self._score(Rows(X, y, sample_weight, offset))

    @property
    def _baseline(self) -> Baseline:
        assert self._result.baseline is not None
        return self._result.baseline
