"""A classifier's labels, probabilities and prediction sets, whatever the model."""

from __future__ import annotations

from statistics import fmean
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from torch import Tensor

from tabdet.estimators.base import runtime_of
from tabdet.estimators.supervised import Supervised
from tabdet.learning import class_calibration
from tabdet.settings import number, require
from tabdet.table import labels
from tabdet.table.target import CLASSIFICATION, MULTITASK, Target


class Classifier(ClassifierMixin, Supervised):
    _task = CLASSIFICATION

    @property
    def classes_(self) -> np.ndarray:
        """The sorted labels, in the order of `predict_proba`'s columns."""
        assert self._target.classes is not None
        return self._target.classes

    def predict_proba(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """(rows, classes)."""
        return self._predict(X, offset).numpy()

    def predict(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """The most probable label of each row."""
        best = self.predict_proba(X, offset=offset).argmax(1)
        return self.classes_[best]

    def predict_set(self, X: Any, coverage: float = 0.9, *, offset: Any = None) -> np.ndarray:
        """(rows, classes) of bools: sets that hold the true class for this share of the rows.

        They are as small as can be on average, so a set may be empty.
        """
        require("coverage", coverage, number("(0, 1)"))
        thresholds = self._result.set_thresholds(coverage)
        return (self._predict(X, offset) >= thresholds).numpy()

    def calibrate(self, X: Any, y: Any, *, offset: Any = None) -> Self:
        """Use rows that played no part in the fit to correct the probabilities, if they are
        plainly off, and to make prediction sets split-conformal. This changes the fingerprint."""
        table = self._read(X, y, None, offset)
        self._fitted = class_calibration.on_fresh_rows(self._result, table, runtime_of(self))
        return self

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """The accuracy, or its mean over several tasks."""
        probabilities = self._predict(X, offset)
        return _accuracy(self._target, probabilities, y, sample_weight)


class MultiTaskClassifier(Classifier):
    """y has a column of labels for each task. With a 1-D y, this is a plain classifier."""

    _task = MULTITASK

    @property
    def classes_(self) -> Any:
        """A list of each task's sorted labels."""
        return [task.classes for task in self._target.tasks] or super().classes_

    def predict_proba(self, X: Any, *, offset: Any = None) -> Any:
        """A list with an array (rows, classes) for each task."""
        return labels.by_task(self.classes_, super().predict_proba(X, offset=offset))

    def predict(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """(rows, tasks): the most probable labels; objects if the tasks' labels differ in kind."""
        return labels.most_probable(self.classes_, super().predict_proba(X, offset=offset))

    def predict_set(self, X: Any, coverage: float = 0.9, *, offset: Any = None) -> Any:
        """A list with an array (rows, classes) for each task. Each has this coverage by itself."""
        return labels.by_task(self.classes_, super().predict_set(X, coverage, offset=offset))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = tags.classifier_tags.multi_label = True
        return tags


def _accuracy(target: Target, probabilities: Tensor, y: Any, sample_weight: Any) -> float:
    """Labels are compared as text, since scikit-learn refuses some kinds."""
    truth, codes = Target.infer(y, target.task, len(probabilities))
    tasks, given = target.each_task, truth.each_task
    if len(given) != len(tasks):
        raise ValueError(f"y has {len(given)} target(s), but the training data had {len(tasks)}.")
    shares = probabilities.split([task.n_outputs for task in tasks], 1)
    return fmean(
        accuracy_score(
            np.array(own.class_texts())[column.astype(int)],
            np.array(task.class_texts())[share.numpy().argmax(1)],
            sample_weight=sample_weight,
        )
        for task, share, own, column in zip(tasks, shares, given, codes.T, strict=True)
    )
