"""What the estimators that give SHAP values share."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from tabdet import explanation
from tabdet.estimators.base import runtime_of
from tabdet.estimators.supervised import Supervised
from tabdet.parallel import threads


class Explained(Supervised):
    def explain(self, X: Any) -> np.ndarray:
        """(rows, columns) SHAP values, with a last axis for several classes or targets.

        With `expected_value_` they add up to the raw score: a prediction or its logarithm, log
        odds, or logits. An `offset_column` has its own value, and `offset=` is no part of them.
        Those of trees are exact. In a blend, a network's part is sampled.
        """
        with threads.limited_to(runtime_of(self).n_threads):
            values = explanation.explain(self.module_, self._encode(X))
        offsets = self._result.encoding.offset_columns
        if offsets.positions:
            values, outputs = offsets.widen(values, 1), list(range(len(offsets.positions)))
            values[:, list(offsets.positions), outputs] = torch.from_numpy(offsets.read(X))
        return self._without_lone_output(values)

    @property
    def expected_value_(self) -> Any:
        """The raw score of a row of which nothing is known. For trees, it is the mean of the
        leaves, each by the rows that it was grown on."""
        return self._without_lone_output(explanation.expected_value(self.module_))[()]

    def _without_lone_output(self, values: Tensor) -> np.ndarray:
        return (values[..., 0] if values.shape[-1] == 1 and self._target.flat else values).numpy()
