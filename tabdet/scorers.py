"""scikit-learn scorers for a regressor's predictive distribution. Higher is better."""

from __future__ import annotations

from typing import Any

from sklearn.pipeline import Pipeline

__all__ = ["log_likelihood", "neg_crps"]


def neg_crps(estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
    """Score a regressor's distributions by minus the continuous ranked probability score.

    Pass it as `scoring=` to scikit-learn's searches and cross-validation.

    Parameters
    ----------
    estimator : estimator
        A fitted tabdet regressor, or a `Pipeline` that ends in one.
    X : array-like or DataFrame of shape (n_rows, n_columns)
        Rows with the columns that `fit` had.
    y : array-like
        The true targets, in the form that `fit` takes.
    sample_weight : array-like of shape (n_rows,), default=None
        Each row's weight in the score.

    Returns
    -------
    float
        Minus the regressor's `crps`. Higher is better.

    Examples
    --------
    >>> import tabdet
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.model_selection import cross_val_score
    >>> X, y = load_diabetes(return_X_y=True)
    >>> model = tabdet.BoostRegressor(n_members=1)
    >>> cross_val_score(model, X, y, cv=2, scoring=tabdet.scorers.neg_crps).round()
    array([-32., -33.])
    """
    regressor, X = last_step(estimator, X)
    return -regressor.crps(X, y, sample_weight=sample_weight)


def log_likelihood(
    estimator: Any, X: Any, y: Any, sample_weight: Any = None, family: str = "normal"
) -> float:
    """Score a regressor's distributions by the mean log density of the true targets.

    Pass it as `scoring=` to scikit-learn's searches and cross-validation.

    Parameters
    ----------
    estimator : estimator
        A fitted tabdet regressor, or a `Pipeline` that ends in one.
    X : array-like or DataFrame of shape (n_rows, n_columns)
        Rows with the columns that `fit` had.
    y : array-like
        The true targets, in the form that `fit` takes.
    sample_weight : array-like of shape (n_rows,), default=None
        Each row's weight in the score.
    family : str, default="normal"
        The family of distributions, as for `predict_dist`.

    Returns
    -------
    float
        The regressor's `log_likelihood`. Higher is better.
    """
    regressor, X = last_step(estimator, X)
    return regressor.log_likelihood(X, y, family, sample_weight=sample_weight)


def last_step(estimator: Any, X: Any) -> tuple[Any, Any]:
    while isinstance(estimator, Pipeline):
        X = estimator[:-1].transform(X) if len(estimator) > 1 else X
        estimator = estimator[-1]
    return estimator, X
