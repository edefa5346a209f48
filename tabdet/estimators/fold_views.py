"""A fold's model as scorers must see it: with the classes of all folds, and its rows' offset."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.metaestimators import available_if

from tabdet.estimators.fold_fits import is_own
from tabdet.scorers import last_step
from tabdet.table.cells import canonical_text
from tabdet.table.labels import of_both_flags

Classes = np.ndarray | list[np.ndarray] | None  # A list has the classes of each task.
_TIE_BREAK = 2.0**-20  # the weight of a probability beside a vote
_LOGIT_OF_UNSEEN = -1e30  # scikit-learn refuses infinity.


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
        return _views_by_task(model, classes, offset)
    has_all = list(map(canonical_text, model.classes_)) == list(map(canonical_text, classes))
    is_complete = has_all and scoring_labels(classes) is classes
    return [model] if is_complete and offset is None else _views_by_task(model, classes, offset)


def column_view(model: Any, column: int, offset: Any) -> Any:
    """A regressor of several targets as one of this column alone."""
    return _ColumnView(model, column, offset)


def matrix_view(model: Any, classes: list[np.ndarray], offset: Any) -> Any:
    """A classifier of 0/1 labels, as scikit-learn's scorers of an indicator matrix take it."""
    return _MatrixView(_views_by_task(model, classes, offset))


def _views_by_task(model: Any, classes: Any, offset: Any) -> list[_ClassifierView]:
    """They share the model's latest answers, or each task would predict all tasks again."""
    latest: dict[str, tuple[Any, Any]] = {}

    def call(name: str, X: Any) -> Any:
        if name not in latest or latest[name][0] is not X:
            latest[name] = X, _call(model, offset, name, X)
        return latest[name][1]

    tasks = enumerate(classes) if isinstance(classes, list) else [(None, classes)]
    return [_ClassifierView(model, own, call, task) for task, own in tasks]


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
    views = _views_by_task(model, classes, offset)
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


class _ColumnView(RegressorMixin, BaseEstimator):
    def __init__(self, model: Any, column: int, offset: Any) -> None:
        self.model, self.column, self.offset = model, column, offset

    def predict(self, X: Any) -> np.ndarray:
        return _call(self.model, self.offset, "predict", X)[:, self.column]


class _MatrixView(ClassifierMixin, BaseEstimator):
    def __init__(self, views: list[_ClassifierView]) -> None:
        # Numbered, two labels would look to scorers like the two classes of one.
        self.views, self.classes_ = views, np.array([[0, 1]] * len(views))

    def predict(self, X: Any) -> np.ndarray:
        return np.column_stack([view.predict(X) for view in self.views]).astype(int)

    def predict_proba(self, X: Any) -> np.ndarray:
        by_label = (view.predict_proba(X)[:, view.classes == 1] for view in self.views)
        return np.column_stack([own.sum(1) for own in by_label])  # A label may never be 1.


class _ClassifierView(ClassifierMixin, BaseEstimator):
    def __init__(
        self, model: Any, classes: np.ndarray, call: Callable[[str, Any], Any], task: int | None
    ) -> None:
        self.model, self.classes, self.call, self.task = model, classes, call, task
        self.classes_: Any = scoring_labels(classes)

    def predict(self, X: Any) -> np.ndarray:
        return self.classes_[self.positions(X)]

    def positions(self, X: Any) -> np.ndarray:
        """Of the predicted labels, among the classes."""
        if is_own(self.model):
            return self.predict_proba(X).argmax(1)
        labels = np.asarray(self.call("predict", X))
        return self._find(labels.ravel() if self.task is None else labels[:, self.task])

    @available_if(lambda self: hasattr(self.model, "predict_proba"))
    def predict_proba(self, X: Any) -> np.ndarray:
        """0 for a class that the fold's training rows lacked."""
        own, seen = self._own_part("predict_proba", X)
        return self._widened(of_both_flags(own) if own.ndim == 1 else own, seen, 0.0)

    @available_if(lambda self: is_own(self.model) and hasattr(self.model, "decision_function"))
    def decision_function(self, X: Any) -> np.ndarray:
        """Scorers prefer it, so a fold that needs a view must have it as the others do."""
        own, seen = self._own_part("decision_function", X)
        if own.ndim == 1:
            own = np.column_stack([np.zeros_like(own), own])[:, : len(seen)]
        logits = self._widened(own, seen, _LOGIT_OF_UNSEEN)
        return logits[:, 1] - logits[:, 0] if len(self.classes) == 2 else logits

    def _own_part(self, name: str, X: Any) -> tuple[np.ndarray, Any]:
        """The task's part of a method's answer, and the classes that the model has for it."""
        own, seen = self.call(name, X), self.model.classes_
        if self.task is None:
            return own, seen
        if isinstance(own, list):
            return own[self.task], seen[self.task]
        return own[:, self.task], [0, 1]  # A multi-label classifier answers for each task's 1.

    def _widened(self, own: np.ndarray, seen: Any, filler: float) -> np.ndarray:
        found = np.full((len(own), len(self.classes)), filler)
        if set(map(canonical_text, seen)) <= set(map(canonical_text, self.classes)):
            found[:, self._find(seen)] = own
        else:  # Of a 0/1 label, y has only one value.
            found[:] = own[:, self.classes.astype(int)]
        return found

    def _find(self, labels: Any) -> np.ndarray:
        position = {canonical_text(label): i for i, label in enumerate(self.classes)}
        return np.array([position[canonical_text(label)] for label in labels])
