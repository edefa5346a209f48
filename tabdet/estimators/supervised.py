"""Predictions from raw scores, whatever the model, and what classifiers make of them."""

from __future__ import annotations

import warnings
from numbers import Real
from statistics import fmean
from typing import Any, ClassVar

import numpy as np
import torch
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from torch import Tensor, nn

from tabdet.estimators.base import TableEstimator
from tabdet.objectives import links
from tabdet.table import labels
from tabdet.table.columns import count_rows
from tabdet.table.rows import read_offset
from tabdet.table.target import Target


class Supervised(TableEstimator):
    _task: ClassVar[str]

    @property
    def _target(self) -> Target:
        target = self._result.encoding.target
        assert target is not None
        return target

    @property
    def _link(self) -> str:
        return getattr(self._result.module, "link", "identity")

    def _inputs(self, X: Any, offset: Any) -> tuple[Tensor, Tensor | None]:
        """The encoded rows, and their offset (rows, raw scores)."""
        values, offset = self._encode(X), self._offset_of(X, offset)
        return values, None if offset is None else torch.tensor(read_offset(offset, len(values)))

    def _offset_of(self, X: Any, offset: Any) -> Any:
        """One that is given stands in for the `offset_column`. A number serves all rows."""
        columns = self._result.encoding.offset_columns
        if isinstance(offset, Real):
            return np.full((count_rows(X), self._target.n_scores), float(offset))
        if offset is None and columns.positions:
            return columns.read(X)
        if offset is None and self._result.origin.get("has_offset"):
            warnings.warn(
                "This model was fitted with an offset, but is predicting without one. Pass "
                "offset=, or offset=0 if that is meant. scikit-learn's searches score without it: "
                "for those, keep the offset in X and set offset_column.",
                stacklevel=4,
            )
        return offset

    def _predictions(self, values: Tensor, offset: Tensor | None) -> Tensor:
        """(rows, targets or classes), for what `_inputs` gives."""
        return self._from_raw(self._apply(values, nn.Module.__call__), offset)

    def _from_raw(self, raw: Tensor, offset: Tensor | None) -> Tensor:
        if offset is not None:
            links.check_offset(offset, raw.shape[1])
            raw = raw + offset
        return links.predictions(raw.T, self._target, self._link).T.contiguous()


class Classifier(ClassifierMixin, Supervised):
    _task = "classification"

    @property
    def classes_(self) -> np.ndarray:
        """The sorted labels, in the order of `predict_proba`'s columns."""
        assert self._target.classes is not None
        return self._target.classes

    def predict_proba(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """(rows, classes)."""
        return self._predictions(*self._inputs(X, offset)).numpy()

    def predict(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """The most probable label of each row."""
        best = self.predict_proba(X, offset=offset).argmax(1)
        return self.classes_[best]

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """The accuracy, or its mean over several tasks."""
        probabilities = self._predictions(*self._inputs(X, offset))
        return _accuracy(self._target, probabilities, y, sample_weight)


class MultiTaskClassifier(Classifier):
    """y has a column of labels for each task. With a 1-D y, this is a plain classifier."""

    _task = "multitask"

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
