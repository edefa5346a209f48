"""The reference models of `tabdet verify`, with their table as a pandas frame."""

import pandas as pd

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
]


def table(n_rows=400):
    X, signal, weight = models.table(n_rows)
    return pd.DataFrame(X.arrays), signal, weight


def case(name, n_rows=400, **settings):
    """An unfitted estimator, X, y and weights."""
    model, X, y, weight = models.case(name, n_rows, **settings)
    return model, pd.DataFrame(X.arrays), y, weight


def fit(name, n_rows=400, **settings):
    model, X, y, weight = case(name, n_rows, **settings)
    return model.fit(X, y, sample_weight=weight)
