"""Boosted trees as scikit-learn estimators."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from tabdet.estimators.base import documented
from tabdet.estimators.regressor import Regressor
from tabdet.estimators.supervised import Classifier
from tabdet.estimators.trees import TreeModel
from tabdet.learning.fitted import Fitted
from tabdet.trees.forest import Forest
from tabdet.trees.settings import BoostClassifierSettings, BoostRegressorSettings, suits_gpu


class _Boost(TreeModel):
    _module_type = Forest

    @property
    def _forest(self) -> Forest:
        assert isinstance(self.module_, Forest)
        return self.module_

    def _stages(self, X: Any, offset: Any) -> Iterator[Tensor]:
        values, shift = self._inputs(X, offset)
        return (self._from_raw(raw, shift) for raw in self._forest.stages(values))

    def _suits_gpu(self, n_rows: int, n_columns: int, n_threads: int) -> bool:
        return suits_gpu(n_rows, n_columns, n_threads)

    def _lightning_module(self, data: Any, earlier: Fitted | None, settings: dict[str, Any]) -> Any:
        from tabdet.training.boost import BoostModule

        return BoostModule(self._task, warm_start=earlier, **settings)


@documented
@dataclass(kw_only=True, eq=False, repr=False)
class BoostClassifier(Classifier, _Boost, BoostClassifierSettings):
    """Gradient-boosted trees for two or more classes."""

    _settings_type = BoostClassifierSettings

    def staged_predict_proba(self, X: Any, *, offset: Any = None) -> Iterator[np.ndarray]:
        """`predict_proba` after each round."""
        return (stage.numpy() for stage in self._stages(X, offset))

    def staged_predict(self, X: Any, *, offset: Any = None) -> Iterator[np.ndarray]:
        """`predict` after each round."""
        return (self.classes_[p.argmax(1)] for p in self.staged_predict_proba(X, offset=offset))


@documented
@dataclass(kw_only=True, eq=False, repr=False)
class BoostRegressor(Regressor, _Boost, BoostRegressorSettings):
    """Gradient-boosted trees for one or more real targets, with a predictive distribution."""

    _settings_type = BoostRegressorSettings

    def staged_predict(self, X: Any, *, offset: Any = None) -> Iterator[np.ndarray]:
        """`predict` after each round."""
        return (self._shaped(stage).numpy() for stage in self._stages(X, offset))
