"""What estimators with a target share."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from tabdet.estimators.base import TableEstimator, runtime_of
from tabdet.learning.fitted import Inputs
from tabdet.settings import number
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


def listed_numbers(name: str, given: Any, interval: str) -> Tensor:
    """(n,), float64. One number is a list of one."""
    wanted = np.atleast_1d(given)
    if (
        wanted.ndim != 1
        or wanted.dtype.kind in "mM"
        or not all(map(number(interval).accepts, wanted))
    ):
        raise ValueError(f"{name} must be a list of numbers in {interval}, not {given!r}.")
    return torch.from_numpy(wanted.astype(np.float64))
