"""Differentiable trees as scikit-learn estimators."""

from __future__ import annotations

from dataclasses import dataclass

from tabdet.estimators.base import documented
from tabdet.estimators.classifier import Classifier
from tabdet.estimators.of_trees import OfTrees
from tabdet.estimators.regressor import Regressor
from tabdet.soft.learner import SOFT_FOREST
from tabdet.soft.settings import SoftClassifierSettings, SoftRegressorSettings


class _SoftForest(OfTrees):
    _family = SOFT_FOREST


@documented
@dataclass(kw_only=True, eq=False, repr=False)
class SoftForestClassifier(Classifier, _SoftForest, SoftClassifierSettings):
    """Boosted trees for two or more classes, softened and trained on by gradient descent."""


@documented
@dataclass(kw_only=True, eq=False, repr=False)
class SoftForestRegressor(Regressor, _SoftForest, SoftRegressorSettings):
    """Boosted trees for one or more real targets, softened and trained on by gradient descent."""
