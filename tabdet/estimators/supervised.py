"""Predictions from raw scores, whatever the model, and what classifiers make of them."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np
import torch
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from torch import Tensor, nn

from tabdet.estimators.base import TableEstimator
from tabdet.objectives import links
from tabdet.table.cells import canonical_text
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

    def _predictions(self, values: Tensor, offset: Any) -> Tensor:
        """(rows, targets or classes), for encoded rows."""
        return self._from_raw(self._apply(values, nn.Module.__call__), offset)

    def _from_raw(self, raw: Tensor, offset: Any) -> Tensor:
        if offset is not None:
            shift = torch.tensor(read_offset(offset, len(raw)))
            links.check_offset(shift, raw.shape[1])
            raw = raw + shift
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
        return self._predictions(self._encode(X), offset).numpy()

    def predict(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """The most probable label of each row."""
        best = self.predict_proba(X, offset=offset).argmax(1)
        return self.classes_[best]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy. Labels are compared as text, since scikit-learn refuses some kinds."""
        predicted = self.predict_proba(X).argmax(1)
        truth, codes = Target.infer(y, self._task, len(predicted))
        texts = np.array([canonical_text(label) for label in self.classes_])
        given = np.array(truth.class_texts())[codes[:, 0].astype(int)]
        return float(accuracy_score(given, texts[predicted], sample_weight=sample_weight))
