"""Predictions of classifiers and regressors, whatever the model."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from torch import Tensor, nn

from tabdet.estimators.base import TableEstimator
from tabdet.objectives.classification import log_loss
from tabdet.table.target import Target


class Supervised(TableEstimator):
    _task: ClassVar[str]

    @property
    def _target(self) -> Target:
        target = self._result.encoding.target
        assert target is not None
        return target


class Classifier(ClassifierMixin, Supervised):
    _task = "classification"

    @property
    def classes_(self) -> np.ndarray:
        """The sorted labels, in the order of `predict_proba`'s columns."""
        assert self._target.classes is not None
        return self._target.classes

    def predict_proba(self, X: Any) -> np.ndarray:
        """(rows, classes)."""
        objective = log_loss(self._target.n_outputs)

        def probabilities(module: nn.Module, values: Tensor) -> Tensor:
            return objective.response(module(values).T).T.contiguous()

        return self._apply(X, probabilities)

    def predict(self, X: Any) -> np.ndarray:
        """The most probable label of each row."""
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]


class Regressor(RegressorMixin, Supervised):
    _task = "regression"

    def predict(self, X: Any) -> np.ndarray:
        """(rows,), or (rows, targets) if y had two dimensions."""
        predictions = self._apply(X, nn.Module.__call__)
        return predictions[:, 0] if self._target.flat else predictions

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
