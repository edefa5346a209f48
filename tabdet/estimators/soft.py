"""Differentiable trees as scikit-learn estimators."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from tabdet.estimators.base import documented
from tabdet.estimators.regressor import Regressor
from tabdet.estimators.supervised import Classifier
from tabdet.estimators.trees import TreeModel
from tabdet.soft.forest import SoftForest
from tabdet.soft.learner import SOFT_FOREST
from tabdet.soft.settings import SoftClassifierSettings, SoftRegressorSettings
from tabdet.trees.forest import Forest


class _SoftForest(TreeModel):
    _family = SOFT_FOREST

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


@documented
@dataclass(kw_only=True, eq=False, repr=False)
class SoftForestClassifier(Classifier, _SoftForest, SoftClassifierSettings):
    """Boosted trees for two or more classes, softened and trained on by gradient descent."""


@documented
@dataclass(kw_only=True, eq=False, repr=False)
class SoftForestRegressor(Regressor, _SoftForest, SoftRegressorSettings):
    """Boosted trees for one or more real targets, softened and trained on by gradient descent."""
