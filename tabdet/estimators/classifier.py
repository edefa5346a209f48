"""A classifier's labels, probabilities and prediction sets, whatever the model."""

from __future__ import annotations

from statistics import fmean
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.metaestimators import available_if
from torch import Tensor

from tabdet.estimators.base import runtime_of
from tabdet.estimators.supervised import Supervised, known_cells
from tabdet.learning import class_calibration
from tabdet.settings import number, require
from tabdet.table import labels
from tabdet.table.target import CLASSIFICATION, MULTITASK


def _has_decision_function(model: Classifier) -> bool:
    target = model._target if model.__sklearn_is_fitted__() else None
    if target is not None and target.has_only_flags and not target.is_multilabel:
        raise AttributeError(
            "scikit-learn allows no decision_function beside a list of probabilities for 0/1 "
            "labels. TabNetClassifier takes the same y, and has one."
        )
    return True


class Classifier(ClassifierMixin, Supervised):
    """y is one column of classes, a matrix of 0/1 labels, or several columns of any classes."""

    _task = CLASSIFICATION

    @property
    def classes_(self) -> Any:
        """ndarray or list of ndarray: The sorted classes, in the order of `predict_proba`.

        For a matrix of 0/1 labels, it holds the numbers of the columns. For several columns of
        other classes, it is a list with the classes of each.
        """
        target = self._target
        return np.arange(len(target.tasks)) if target.is_multilabel else target.classes_by_task

    def predict_proba(self, X: Any, *, offset: Any = None) -> Any:
        """Predict the probability of each class.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_columns)
            Rows with the columns that `fit` had.
        offset : float or array-like, default=None
            Added to each row's raw score, as in `fit`.

        Returns
        -------
        ndarray of shape (n_rows, n_classes), or a list of these
            The columns follow `classes_`. For a matrix of 0/1 labels the shape is (n_rows,
            n_labels), with the probability of each 1. Several columns of other classes, or several
            tasks, give a list.
        """
        return self._target.probabilities(self._predict(X, offset).numpy())

    def predict(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """Predict the most probable class of each row.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_columns)
            Rows with the columns that `fit` had.
        offset : float or array-like, default=None
            Added to each row's raw score, as in `fit`.

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_targets)
            The classes, as they were written in y. If the columns of y differ in type, the array
            holds objects.
        """
        if self._target.tasks:
            return self._most_probable(self._predict(X, offset))
        return self.classes_[self.predict_proba(X, offset=offset).argmax(1)]

    @available_if(_has_decision_function)
    def decision_function(self, X: Any, *, offset: Any = None) -> Any:
        """Give the raw scores behind `predict_proba`: log odds or logits, with any offset.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_columns)
            Rows with the columns that `fit` had.
        offset : float or array-like, default=None
            Added to each row's raw score, as in `fit`.

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_classes), or a list of these
            Log odds for two classes, and logits for more. A matrix of 0/1 labels gives log odds of
            shape (n_rows, n_labels). Several columns of other classes give a list.
        """
        raw = self._result.raw_scores(self._inputs(X, offset), runtime_of(self))
        if self._target.is_multilabel:
            return raw.contiguous().numpy()
        by_task = raw.split([task.n_scores for task in self._target.each_task], 1)
        found = [own.squeeze(1).contiguous().numpy() for own in by_task]
        return found if self._target.tasks else found[0]

    def predict_set(self, X: Any, coverage: float = 0.9, *, offset: Any = None) -> Any:
        """Predict a set of classes for each row that is likely to hold the true one.

        The sets are as small as they can be on average, so a set may be empty.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_columns)
            Rows with the columns that `fit` had.
        coverage : float in (0, 1), default=0.9
            The share of rows whose set should hold the true class.
        offset : float or array-like, default=None
            Added to each row's raw score, as in `fit`.

        Returns
        -------
        ndarray of bool of shape (n_rows, n_classes), or a list of these
            True for the classes in each row's set. Several columns of y give a list, in which each
            has this coverage by itself.
        """
        require("coverage", coverage, number("(0, 1)"))
        thresholds = self._result.set_thresholds(coverage)
        is_in_set = self._predict(X, offset) >= thresholds
        return labels.by_task(self._target.classes_by_task, is_in_set.numpy())

    def calibrate(self, X: Any, y: Any, *, offset: Any = None) -> Self:
        """Calibrate the probabilities and prediction sets on fresh rows.

        Probabilities are corrected only if they are clearly off. Prediction sets become
        split-conformal. This changes the fingerprint.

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
        table = self._read(X, y, None, offset)
        self._fitted = class_calibration.on_fresh_rows(self._result, table, runtime_of(self))
        return self

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """Compute the accuracy.

        With several columns in y, a row is right if all the labels that it has are right.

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
            The share of rows that are predicted correctly.
        """
        misses, weight = self._misses(X, y, sample_weight, offset)
        return float(np.average(~(misses == 1).any(1), weights=weight))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = tags.classifier_tags.multi_label = True
        return tags

    def _most_probable(self, by_class: Tensor) -> np.ndarray:
        return labels.most_probable(self._target.classes_by_task, by_class.numpy())

    def _misses(
        self, X: Any, y: Any, sample_weight: Any, offset: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        """(rows, tasks): 1 where the label is wrong, 0 where right, NaN in a gap; and the weights.

        Labels are compared as text, since scikit-learn refuses some kinds.
        """
        by_class, tasks = self._predict(X, offset), self._target.each_task
        truth, codes, weight, keep = self._truth(y, sample_weight, len(by_class))
        shares, misses = by_class.split([task.n_outputs for task in tasks], 1), codes.copy()
        for at, rows in known_cells(codes):
            given = np.array(truth.each_task[at].class_texts())[codes[rows, at].astype(int)]
            best = shares[at].numpy().argmax(1)[keep][rows]
            misses[rows, at] = given != np.array(tasks[at].class_texts())[best]
        return misses, weight


class MultiTaskClassifier(Classifier):
    """Any 2-D y is a list of tasks, even one of 0/1 labels. With a 1-D y, this is a plain
    classifier."""

    _task = MULTITASK

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """Compute the mean of the tasks' accuracies.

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
            From 0 to 1. Each task is scored on the rows that have its label.
        """
        misses, weight = self._misses(X, y, sample_weight, offset)
        return fmean(
            np.average(misses[rows, at] == 0, weights=weight[rows])
            for at, rows in known_cells(misses)
        )
