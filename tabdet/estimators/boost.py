"""Boosted trees as scikit-learn estimators."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from tabdet.estimators.base import runtime_of
from tabdet.estimators.classifier import Classifier
from tabdet.estimators.docstrings import documented
from tabdet.estimators.of_trees import OfTrees
from tabdet.estimators.regressor import Regressor
from tabdet.parallel import threads
from tabdet.table.table import Rows
from tabdet.trees.forest import Forest
from tabdet.trees.learner import BOOST
from tabdet.trees.settings import BoostClassifierSettings, BoostRegressorSettings, suits_gpu


class _Boost(OfTrees):
    _family = BOOST

    def _stages(self, X: Any, offset: Any) -> Iterator[Tensor]:
        fitted, runtime, rows = self._result, runtime_of(self), self._inputs(X, offset)
        assert isinstance(fitted.module, Forest)
        stages = fitted.module.stages(rows.values)
        # The limit on threads must hold for each stage, but not for the caller's code in between.
        take = threads.limited_to(runtime.n_threads)(lambda: next(stages, None))
        return (fitted.from_raw(raw, rows.offset, runtime) for raw in iter(take, None))

    def _suits_gpu(self, n_rows: int, n_columns: int, n_threads: int) -> bool:
        return suits_gpu(n_rows, n_columns, n_threads)


@documented
@dataclass(kw_only=True, eq=False, repr=False)
class BoostClassifier(Classifier, _Boost, BoostClassifierSettings):
    """Gradient-boosted trees for classification.

    This is the model to try first. It takes two or more classes, or several columns of labels.
    Categories, text, dates and missing values need no preparation, and early stopping is built in.

    Examples
    --------
    >>> import tabdet
    >>> from sklearn.datasets import load_breast_cancer
    >>> from sklearn.model_selection import train_test_split
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
    >>> model = tabdet.BoostClassifier().fit(X_train, y_train)
    >>> model.predict_proba(X_test).shape
    (143, 2)
    >>> round(model.score(X_test, y_test), 2)
    0.97
    """

    def staged_predict_proba(self, X: Any, *, offset: Any = None) -> Iterator[Any]:
        """Predict probabilities after each boosting round, to see how the model improves.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_columns)
            Rows with the columns that `fit` had.
        offset : float or array-like, default=None
            Added to each row's raw score, as in `fit`.

        Yields
        ------
        ndarray or list of ndarray
            As from `predict_proba`, once for each round.
        """
        return (self._target.probabilities(stage.numpy()) for stage in self._stages(X, offset))

    def staged_predict(self, X: Any, *, offset: Any = None) -> Iterator[np.ndarray]:
        """Predict classes after each boosting round, to see how the model improves.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_columns)
            Rows with the columns that `fit` had.
        offset : float or array-like, default=None
            Added to each row's raw score, as in `fit`.

        Yields
        ------
        ndarray
            As from `predict`, once for each round.
        """
        return (self._most_probable(stage) for stage in self._stages(X, offset))


@documented
@dataclass(kw_only=True, eq=False, repr=False)
class BoostRegressor(Regressor, _Boost, BoostRegressorSettings):
    """Gradient-boosted trees for regression, with prediction intervals.

    This is the model to try first. It takes one target or several. Categories, text, dates and
    missing values need no preparation, and early stopping is built in.

    Examples
    --------
    >>> import tabdet
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.model_selection import train_test_split
    >>> X, y = load_diabetes(return_X_y=True)
    >>> X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
    >>> model = tabdet.BoostRegressor().fit(X_train, y_train)
    >>> round(model.score(X_test, y_test), 2)
    0.31
    >>> model.predict_interval(X_test[:1], coverage=0.9).round()
    array([[168., 388.]])
    """

    def staged_predict(self, X: Any, *, offset: Any = None) -> Iterator[np.ndarray]:
        """Predict after each boosting round, to see how the model improves.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_columns)
            Rows with the columns that `fit` had.
        offset : float or array-like, default=None
            Added to each row's raw score, as in `fit`.

        Yields
        ------
        ndarray
            As from `predict`, once for each round.
        """
        return (self._shaped(stage).numpy() for stage in self._stages(X, offset))


class BoostOfScores(_Boost):
    """For the tasks whose prediction is one raw score, which only orders rows."""

    def predict(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """Predict a score that orders the rows.

        With a higher score, a ranker puts a row nearer the top, and a survival model expects its
        event sooner. Only the differences between scores have a meaning.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_columns)
            Rows with the columns that `fit` had.
        offset : float or array-like, default=None
            Added to each row's raw score, as in `fit`.

        Returns
        -------
        ndarray of shape (n_rows,)
            The score of each row.
        """
        return self._predict(X, offset)[:, 0].numpy()

    def staged_predict(self, X: Any, *, offset: Any = None) -> Iterator[np.ndarray]:
        """Predict after each boosting round, to see how the model improves.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_columns)
            Rows with the columns that `fit` had.
        offset : float or array-like, default=None
            Added to each row's raw score, as in `fit`.

        Yields
        ------
        ndarray of shape (n_rows,)
            As from `predict`, once for each round.
        """
        return (stage[:, 0].numpy() for stage in self._stages(X, offset))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def _score(self, rows: Rows) -> float:
        table = self._result.read(rows, type(self).__name__)
        predictions = self._result.predictions(table, runtime_of(self))
        (score,) = self._result.usual_scores(table, predictions).values()
        return score
