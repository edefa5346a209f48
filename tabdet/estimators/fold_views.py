"""A fold's model as scorers must see it: with the classes of all folds, and its rows' offset."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from tabdet.scorers import last_step
from tabdet.table.cells import canonical_text

Classes = np.ndarray | list[np.ndarray] | None  # A list has the classes of each task.


def scoring_labels(classes: np.ndarray | None) -> np.ndarray | None:
    """The classes, or their indices where scikit-learn's metrics would refuse them."""
    if classes is None or classes.dtype.kind in "biuU" or all(isinstance(c, str) for c in classes):
        return classes
    are_whole = classes.dtype.kind == "f" and not (classes % 1).any()
    return classes if are_whole else np.arange(len(classes))


def fold_views(model: Any, classes: Classes, offset: Any) -> list[Any]:
    """An estimator to score for each task: the model itself, or a wrapper if it needs one."""
    if classes is None:
        return [model if offset is None else _RegressorView(model, offset)]
    if isinstance(classes, list):
        return [_ClassifierView(model, own, offset, task) for task, own in enumerate(classes)]
    is_complete = len(model.classes_) == len(classes) and scoring_labels(classes) is classes
    return [model if is_complete and offset is None else _ClassifierView(model, classes, offset)]


def responses(model: Any, classes: Classes, X: Any, offset: Any) -> np.ndarray:
    """A regressor's predictions, or the probabilities of all tasks' classes side by side."""
    views = fold_views(model, classes, offset)
    if classes is None:
        return views[0].predict(X)
    return np.hstack([view.predict_proba(X) for view in views])


class _RegressorView(RegressorMixin, BaseEstimator):
    def __init__(self, model: Any, offset: Any) -> None:
        self.model, self.offset = model, offset
        self.crps = partial(self._call, "crps")
        self.log_likelihood = partial(self._call, "log_likelihood")

    def predict(self, X: Any) -> np.ndarray:
        return self._call("predict", X)

    def _call(self, name: str, X: Any, *args: Any, **kwargs: Any) -> Any:
        regressor, X = last_step(self.model, X)
        return getattr(regressor, name)(X, *args, offset=self.offset, **kwargs)


class _ClassifierView(ClassifierMixin, BaseEstimator):
    def __init__(
        self, model: Any, classes: np.ndarray, offset: Any, task: int | None = None
    ) -> None:
        self.model, self.classes, self.offset, self.task = model, classes, offset, task
        self.classes_: Any = scoring_labels(classes)

    def predict(self, X: Any) -> np.ndarray:
        return self.classes_[self.predict_proba(X).argmax(1)]

    def predict_proba(self, X: Any) -> np.ndarray:
        """0 for a class that the fold's training rows lacked."""
        classifier, X = last_step(self.model, X)
        own, seen = classifier.predict_proba(X, offset=self.offset), classifier.classes_
        if self.task is not None:
            own, seen = own[self.task], seen[self.task]
        position = {canonical_text(label): i for i, label in enumerate(self.classes)}
        probabilities = np.zeros((len(own), len(self.classes)))
        probabilities[:, [position[canonical_text(label)] for label in seen]] = own
        return probabilities
