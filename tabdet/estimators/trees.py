"""What the estimators of hard and of soft trees share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tabdet.estimators.base import runtime_of
from tabdet.estimators.supervised import Supervised
from tabdet.parallel import threads
from tabdet.trees import shapley
from tabdet.trees.forest import Forest


class TreeModel(Supervised):
    def explain(self, X: Any) -> np.ndarray:
        """(rows, columns) SHAP values, with a last axis for several classes or targets.

        With `expected_value_` they add up to the raw score: a prediction or its logarithm, log
        odds, or logits. An `offset_column` has its own value, and `offset=` is no part of them.
        """
        with threads.limited_to(runtime_of(self).n_threads):
            values = shapley.explain(self._forest, self._encode(X), self._openings_of)
        offsets = self._result.encoding.offset_columns
        if offsets.positions:
            values, outputs = offsets.widen(values, 1), list(range(len(offsets.positions)))
            values[:, list(offsets.positions), outputs] = torch.from_numpy(offsets.read(X))
        return self._without_lone_output(values)

    @property
    def expected_value_(self) -> Any:
        """The mean of the leaves' raw scores, each by the rows that it was grown on."""
        return self._without_lone_output(shapley.expected_value(self._forest))[()]

    @property
    def _forest(self) -> Forest:
        raise NotImplementedError

    @property
    def _openings_of(self) -> Callable[[Tensor], Tensor] | None:
        return None

    def _without_lone_output(self, values: Tensor) -> np.ndarray:
        return (values[..., 0] if values.shape[-1] == 1 and self._target.flat else values).numpy()
