"""A fold's model as scorers must see it: with the classes of all folds, and its rows' offset."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.metaestimators import available_if

from tabdet.estimators.fold_fits import is_own
from tabdet.scorers import last_step
from tabdet.table.cells import canonical_text

Classes = np.ndarray | list[np.ndarray] | None  # A list has the classes of each task.
_TIE_BREAK = 2.0**-20  # the weight of a probability beside a vote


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
    has_all = list(map(canonical_text, model.classes_)) == list(map(canonical_text, classes))
    is_complete = has_all and scoring_labels(classes) is classes
    return [model if is_complete and offset is None else _ClassifierView(model, classes, offset)]


def responses(model: Any, classes: Classes, X: Any, offset: Any) -> np.ndarray:
    """A regressor's predictions, or the probabilities of all tasks' classes side by side."""
    views = fold_views(model, classes, offset)
    if classes is None:
        return np.asarray(views[0].predict(X))
    return np.hstack([view.predict_proba(X) for view in views])


def preferences(
    model: Any, classes: Classes, X: Any, offset: Any, probabilities: np.ndarray | None
) -> np.ndarray:
    """Shaped as `probabilities`, and highest for the labels that the model predicts.

    Another library's label need not be its most probable one, as under a tuned threshold.
    """
    assert classes is not None
    if probabilities is not None and is_own(model):
        return probabilities
    tasks = enumerate(classes) if isinstance(classes, list) else [(None, classes)]
    views = [_ClassifierView(model, own, offset, task) for task, own in tasks]
    votes = np.hstack([view.positions(X)[:, None] == range(len(view.classes)) for view in views])
    return votes + (0.0 if probabilities is None else probabilities * _TIE_BREAK)


def _call(model: Any, offset: Any, name: str, X: Any, *args: Any, **kwargs: Any) -> Any:
    last, X = last_step(model, X)
    return getattr(last, name)(X, *args, **kwargs, **({} if offset is None else {"offset": offset}))


class _RegressorView(RegressorMixin, BaseEstimator):
    def __init__(self, model: Any, offset: Any) -> None:
        self.model, self.offset = model, offset
        self.crps = partial(_call, model, offset, "crps")
        self.log_likelihood = partial(_call, model, offset, "log_likelihood")
        self.score = partial(_call, model, offset, "score")

    def predict(self, X: Any) -> np.ndarray:
        return _call(self.model, self.offset, "predict", X)


class _ClassifierView(ClassifierMixin, BaseEstimator):
    def __init__(
        self, model: Any, classes: np.ndarray, offset: Any, task: int | None = None
    ) -> None:
        self.model, self.classes, self.offset, self.task = model, classes, offset, task
        self.classes_: Any = scoring_labels(classes)

    def predict(self, X: Any) -> np.ndarray:
        return self.classes_[self.positions(X)]

    def positions(self, X: Any) -> np.ndarray:
        """Of the predicted labels, among the classes."""
        if is_own(self.model):
            return self.predict_proba(X).argmax(1)
        labels = np.asarray(_call(self.model, self.offset, "predict", X))
        return self._find(labels.ravel() if self.task is None else labels[:, self.task])

    @available_if(lambda self: hasattr(self.model, "predict_proba"))
    def predict_proba(self, X: Any) -> np.ndarray:
        """0 for a class that the fold's training rows lacked."""
        own, seen = _call(self.model, self.offset, "predict_proba", X), self.model.classes_
        if self.task is not None and isinstance(own, list):
            own, seen = own[self.task], seen[self.task]
        elif self.task is not None:  # A multi-label classifier gives each task's chance of a 1.
            own, seen = np.column_stack([1 - own[:, self.task], own[:, self.task]]), [0, 1]
        probabilities = np.zeros((len(own), len(self.classes)))
        probabilities[:, self._find(seen)] = own
        return probabilities

    def _find(self, labels: Any) -> np.ndarray:
        position = {canonical_text(label): i for i, label in enumerate(self.classes)}
        return np.array([position[canonical_text(label)] for label in labels])
