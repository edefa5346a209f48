"""What estimators with a target share."""

from __future__ import annotations

from typing import Any

import numpy as np
from torch import Tensor

from tabdet.estimators.base import TableEstimator, runtime_of
from tabdet.learning.fitted import Inputs
from tabdet.table.rows import read_weights
from tabdet.table.table import Rows, Table
from tabdet.table.target import Target


class Supervised(TableEstimator):
    @property
    def _target(self) -> Target:
        return self._result.target

    def _inputs(self, X: Any, offset: Any) -> Inputs:
        return self._result.inputs(X, offset, type(self).__name__)

    def _read(self, X: Any, y: Any, sample_weight: Any, offset: Any) -> Table:
        return self._result.read(Rows(X, y, sample_weight, offset), type(self).__name__)

    def _predict(self, X: Any, offset: Any) -> Tensor:
        """(rows, targets or classes)."""
        return self._result.predictions(self._inputs(X, offset), runtime_of(self))

    def _truth(
        self, y: Any, sample_weight: Any, n_rows: int
    ) -> tuple[Target, np.ndarray, np.ndarray, np.ndarray]:
        """For `score`: y's own target, the encoded y and the weights of the rows that count, and a
        mask of those rows."""
        weight = read_weights(sample_weight, n_rows)
        weight = np.ones(n_rows) if weight is None else weight
        keep = weight > 0
        target, encoded = Target.infer(y, self._target.task, n_rows, keep, scores=True)
        self._target.check_width(target.n_columns)
        return target, encoded, weight[keep], keep


def known_cells(y: np.ndarray) -> list[tuple[int, np.ndarray]]:
    """Each column of encoded y that has any value, with a mask of the rows that have one."""
    return [(at, rows) for at, rows in enumerate(~np.isnan(y.T)) if rows.any()]
