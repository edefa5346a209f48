"""The reference models of `tabdet verify`, with their table as a pandas frame, and quick others."""

import numpy as np
import pandas as pd

import tabdet
from tabdet.verify import models
from tabdet.verify.models import (
    MODELS,
    NETWORK,
    SOFT,
    TREES,
    all_outputs,
    labels,
    outputs,
    pseudo_random,
    queries,
    target_for,
)

__all__ = [
    "MODELS",
    "NETWORK",
    "SOFT",
    "TREES",
    "all_outputs",
    "labels",
    "outputs",
    "pseudo_random",
    "queries",
    "target_for",
]


def table(n_rows=400):
    X, signal, weight = models.table(n_rows)
    return pd.DataFrame(X.arrays), signal, weight


def rows_for(model):
    return pd.DataFrame(models.rows_for(model).arrays)


def case(name, n_rows=400, **settings):
    """An unfitted estimator, X, y and weights."""
    model, X, y, weight = models.case(name, n_rows, **settings)
    return model, pd.DataFrame(X.arrays), y, weight


def fit(name, n_rows=400, **settings):
    model, X, y, weight = case(name, n_rows, **settings)
    return model.fit(X, y, sample_weight=weight, **queries(name, X))


FAMILIES = ["Boost", "TabNet", "SoftForest"]
_QUICK = {
    "Boost": {"n_estimators": 150, "learning_rate": 0.1, "patience": 15},
    "TabNet": {"max_epochs": 40, "patience": 8},
    "SoftForest": {"n_estimators": 60, "max_epochs": 4},
}


def quick(family, kind="Regressor", **settings):
    """An estimator that learns a simple table well within a second or two."""
    trees = {} if family == "TabNet" else {"max_leaf_nodes": 8} | models.UNTRIED
    common = {"n_members": 2, "n_jobs": 1, "verbose": 0}
    return getattr(tabdet, family + kind)(**common | trees | _QUICK[family] | settings)


def uncalibrated(classifier):
    """As training left it, which is what `history_` and loggers have scored."""
    classifier.module_.unit.fill_(1.0)
    classifier.module_.center.zero_()
    return classifier


def coverage(model, X, y):
    low, high = model.predict_interval(X, 0.9).T
    return np.mean((low <= y) & (y <= high))
