"""What estimators with a target share, and the methods of classifiers."""

from __future__ import annotations

from statistics import fmean
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from torch import Tensor

from tabdet.estimators.base import TableEstimator, runtime_of
from tabdet.learning.fitted import Inputs
from tabdet.table import labels
from tabdet.table.target import CLASSIFICATION, MULTITASK, Target


class Supervised(TableEstimator):
    @property
    def _target(self) -> Target:
        return self._result.target

    def _inputs(self, X: Any, offset: Any) -> Inputs:
        return self._result.inputs(X, offset, type(self).__name__)

    def _predict(self, X: Any, offset: Any) -> Tensor:
        """(rows, targets or classes)."""
        return self._result.predictions(self._inputs(X, offset), runtime_of(self))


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
