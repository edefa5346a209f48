"""scikit-learn scorers for a regressor's predictive distribution. Higher is better."""

from __future__ import annotations

from typing import Any

from sklearn.pipeline import Pipeline

__all__ = ["log_likelihood", "neg_crps"]


def neg_crps(estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
    """Minus the continuous ranked probability score of a regressor or a pipeline ending in one."""
    regressor, X = last_step(estimator, X)
    return -regressor.crps(X, y, sample_weight=sample_weight)


def log_likelihood(
    estimator: Any, X: Any, y: Any, sample_weight: Any = None, family: str = "normal"
) -> float:
    """The mean log density of y under `predict_dist(X, family)`."""
    regressor, X = last_step(estimator, X)
    return regressor.log_likelihood(X, y, family, sample_weight=sample_weight)


def last_step(estimator: Any, X: Any) -> tuple[Any, Any]:
    while isinstance(estimator, Pipeline):
        X = estimator[:-1].transform(X) if len(estimator) > 1 else X
        estimator = estimator[-1]
    return estimator, X
