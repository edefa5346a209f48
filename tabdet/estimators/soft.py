"""Differentiable trees as scikit-learn estimators."""

from __future__ import annotations

from dataclasses import dataclass

from tabdet.estimators.classifier import Classifier
from tabdet.estimators.docstrings import documented
from tabdet.estimators.of_trees import OfTrees
from tabdet.estimators.regressor import Regressor
from tabdet.soft.learner import SOFT_FOREST
from tabdet.soft.settings import SoftClassifierSettings, SoftRegressorSettings


class _SoftForest(OfTrees):
    _family = SOFT_FOREST


@documented
@dataclass(kw_only=True, eq=False, repr=False)
class SoftForestClassifier(Classifier, _SoftForest, SoftClassifierSettings):
    """Differentiable trees for classification.

    It boosts a small forest, makes the splits soft, and tunes thresholds and leaves by gradient
    descent. Use it for smooth decision boundaries, or for trees that can be part of a torch
    network.

    Examples
    --------
    >>> import tabdet
    >>> from sklearn.datasets import load_wine
    >>> from sklearn.model_selection import train_test_split
    >>> X, y = load_wine(return_X_y=True)
    >>> X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
    >>> model = tabdet.SoftForestClassifier(n_members=1, max_epochs=20).fit(X_train, y_train)
    >>> round(model.score(X_test, y_test), 2)
    0.98
    """


@documented
@dataclass(kw_only=True, eq=False, repr=False)
class SoftForestRegressor(Regressor, _SoftForest, SoftRegressorSettings):
    """Differentiable trees for regression, with prediction intervals.

    It boosts a small forest, makes the splits soft, and tunes thresholds and leaves by gradient
    descent. Use it for smooth targets, or for trees that can be part of a torch network.

    Examples
    --------
    >>> import tabdet
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.model_selection import train_test_split
    >>> X, y = load_diabetes(return_X_y=True)
    >>> X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
    >>> model = tabdet.SoftForestRegressor(n_members=1, max_epochs=20).fit(X_train, y_train)
    >>> round(model.score(X_test, y_test), 2)
    0.29
    """
