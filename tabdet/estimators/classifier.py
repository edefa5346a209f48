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
        """The sorted classes, in the order of `predict_proba`'s columns. For 0/1 labels, their
        columns' numbers; for other columns, a list of each one's classes."""
        target = self._target
        return np.arange(len(target.tasks)) if target.is_multilabel else target.classes_by_task

    def predict_proba(self, X: Any, *, offset: Any = None) -> Any:
        """(rows, classes). For 0/1 labels (rows, labels), with the chance of each 1; for other
        columns, a list with (rows, classes) for each."""
        return self._target.probabilities(self._predict(X, offset).numpy())

    def predict(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """The most probable class of each row, or (rows, columns of y). Those are objects if the
        columns' classes differ in kind."""
        if self._target.tasks:
            return self._most_probable(self._predict(X, offset))
        return self.classes_[self.predict_proba(X, offset=offset).argmax(1)]

    @available_if(_has_decision_function)
    def decision_function(self, X: Any, *, offset: Any = None) -> Any:
        """The raw scores behind `predict_proba`, with any offset: (rows,) log odds for two classes,
        and (rows, classes) logits for more. For 0/1 labels they are (rows, labels) log odds; for
        other columns, a list with each one's scores."""
        raw = self._result.raw_scores(self._inputs(X, offset), runtime_of(self))
        if self._target.is_multilabel:
            return raw.contiguous().numpy()
        by_task = raw.split([task.n_scores for task in self._target.each_task], 1)
        found = [own.squeeze(1).contiguous().numpy() for own in by_task]
        return found if self._target.tasks else found[0]

    def predict_set(self, X: Any, coverage: float = 0.9, *, offset: Any = None) -> Any:
        """(rows, classes) of bools: sets that hold the true class for this share of the rows.

        They are as small as can be on average, so a set may be empty. Several columns of y give a
        list, in which each has this coverage by itself.
        """
        require("coverage", coverage, number("(0, 1)"))
        thresholds = self._result.set_thresholds(coverage)
        is_in_set = self._predict(X, offset) >= thresholds
        return labels.by_task(self._target.classes_by_task, is_in_set.numpy())

    def calibrate(self, X: Any, y: Any, *, offset: Any = None) -> Self:
        """Use rows that played no part in the fit to correct the probabilities, if they are
        plainly off, and to make prediction sets split-conformal. This changes the fingerprint."""
        table = self._read(X, y, None, offset)
        self._fitted = class_calibration.on_fresh_rows(self._result, table, runtime_of(self))
        return self

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """The accuracy. With several columns, a row is right if all the labels that it has are."""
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
        """The mean of the tasks' accuracies."""
        misses, weight = self._misses(X, y, sample_weight, offset)
        return fmean(
            np.average(misses[rows, at] == 0, weights=weight[rows])
            for at, rows in known_cells(misses)
        )
