"""Differentiable trees as scikit-learn estimators."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from tabdet.estimators.base import documented
from tabdet.estimators.regressor import Regressor
from tabdet.estimators.supervised import Classifier
from tabdet.estimators.trees import TreeModel
from tabdet.learning.fitted import Fitted
from tabdet.soft.forest import SoftForest
from tabdet.soft.settings import SoftClassifierSettings, SoftRegressorSettings
from tabdet.trees.forest import Forest


class _SoftForest(TreeModel):
    _module_type = SoftForest

    @property
    def _soft(self) -> SoftForest:
        assert isinstance(self.module_, SoftForest)
        return self.module_

    @property
    def _forest(self) -> Forest:
        return self._soft._with_learnt_leaves()

    @property
    def _openings_of(self) -> Callable[[Tensor], Tensor]:
        return self._soft._openings

    def _lightning_module(self, data: Any, earlier: Fitted | None, settings: dict[str, Any]) -> Any:
        from tabdet.training.soft import SoftForestModule

        return SoftForestModule(self._task, warm_start=earlier, **settings)


@documented
@dataclass(kw_only=True, eq=False, repr=False)
class SoftForestClassifier(Classifier, _SoftForest, SoftClassifierSettings):
    """Boosted trees for two or more classes, softened and trained on by gradient descent."""

    _settings_type = SoftClassifierSettings


@documented
@dataclass(kw_only=True, eq=False, repr=False)
class SoftForestRegressor(Regressor, _SoftForest, SoftRegressorSettings):
    """Boosted trees for one or more real targets, softened and trained on by gradient descent."""

    _settings_type = SoftRegressorSettings
