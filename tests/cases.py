"""A small awkward table and a small model of every kind, shared by the tests.

The data comes from integer arithmetic, so that it is the same on every machine.
"""

import numpy as np
import pandas as pd

import tabdet

NETWORK = {"n_d": 5, "n_a": 4, "max_epochs": 2, "batch_size": 100, "verbose": 0}
UNTRIED = {"n_pairs": 0, "splitter": "best", "max_subset_levels": 32}
TREES = {"n_estimators": 6, "max_leaf_nodes": 7, "learning_rate": 0.3, "verbose": 0} | UNTRIED
ALL_FEATURES = {"n_pairs": 3, "splitter": "random", "max_subset_levels": 2}
ALL_OPTIONS = {
    "grouped_features": [[0, 2], [3, 4]],
    "loss": "tweedie",
    "stopping_metric": "rmsle",
    "n_members": 2,
    "mixing": 0.5,
    "resampling": 0.1,
    "optimizer": "adam",
    "weight_decay": 0.001,
    "max_gradient_norm": 0.1,
    "scheduler": "cosine",
    "scheduler_interval": "step",
}


def pseudo_random(n_rows, n_columns, seed=0):
    """Uniform on [-1, 1)."""
    return np.random.RandomState(seed).randint(-(2**20), 2**20, (n_rows, n_columns)) / 2**20


def table(n_rows=400):
    """A frame with text, dates, booleans, gaps and repeated rows; a target; and weights."""
    u = pseudo_random(n_rows, 8)
    u[-20:] = u[0]
    town = ((u[:, 2] + 1) * 3).astype(int)
    X = pd.DataFrame(
        {
            "size": np.where(u[:, 5] > 0.8, np.nan, u[:, 0] * 1000),
            "ratio": u[:, 1],
            "town": np.array(["Ayr", "Bath", "Cork", "Diss", "Ely", None], object)[town],
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta((u[:, 3] * 300).astype(int), "D"),
            "flag": u[:, 4] > 0,
        }
    )
    signal = u[:, 0] + u[:, 1] * u[:, 1] + town % 2 + u[:, 6] * 0.25
    return X, signal, np.floor((u[:, 7] + 1) * 4) * 0.3


def labels(signal, n_classes):
    if isinstance(n_classes, tuple):
        return np.column_stack([labels(signal, n) for n in n_classes])
    edges = [0.8] if n_classes == 2 else [0.3, 1.2]
    return np.array(["low", "mid", "top"])[np.searchsorted(edges, signal)]


def _fine_tuned(**settings):
    pretrainer = tabdet.TabNetPretrainer(**NETWORK)
    return tabdet.TabNetClassifier(pretrainer=pretrainer, **NETWORK | settings)


def log_cosh(raw, y):
    miss = raw - y
    return tabdet.exact.log(tabdet.exact.exp(miss) + tabdet.exact.exp(-miss))


def _boost(kind="Regressor", **fixed):
    return lambda **s: getattr(tabdet, "Boost" + kind)(**TREES | {"n_members": 2} | fixed | s)


# name: (estimator from settings, number of classes or None)
MODELS = {
    "boost-regressor": (_boost(), None),
    "boost-binary": (_boost("Classifier", n_members=1), 2),
    "boost-multiclass": (_boost("Classifier"), 3),
    "boost-features": (_boost("Classifier", class_weight="balanced", **ALL_FEATURES), 3),
    "boost-trials": (
        lambda **s: tabdet.BoostClassifier(
            n_members=1, stopping_metric="auc", **{"n_estimators": 3, "verbose": 0} | s
        ),
        2,
    ),
    "boost-quantile": (
        _boost(
            loss="quantile", quantile=0.8, validation_fraction=0.6, monotonic_cst=[1, 0, 0, -1, 0]
        ),
        None,
    ),
    "boost-tweedie": (_boost(loss="tweedie", stopping_metric="rmse", n_members=1), None),
    "boost-own-loss": (_boost(loss=log_cosh, n_members=1), None),
    "tabnet-regressor": (
        lambda **s: tabdet.TabNetRegressor(**NETWORK | {"mask_type": "sparsemax"} | s),
        None,
    ),
    "tabnet-multiclass": (lambda **s: tabdet.TabNetClassifier(**NETWORK | {"n_members": 1} | s), 3),
    "tabnet-fine-tuned": (lambda **s: _fine_tuned(**{"n_members": 2} | s), 2),
    "tabnet-options": (lambda **s: tabdet.TabNetRegressor(**NETWORK | ALL_OPTIONS | s), None),
    "tabnet-multitask": (
        lambda **s: tabdet.TabNetMultiTaskClassifier(
            class_weight="balanced", stopping_metric="balanced_accuracy", **NETWORK | s
        ),
        (2, 3),
    ),
}


def case(name, n_rows=400, **settings):
    """An unfitted estimator, X, y and weights."""
    make, n_classes = MODELS[name]
    X, signal, weight = table(n_rows)
    signal = np.maximum(signal, 0) if name in ("boost-tweedie", "tabnet-options") else signal
    return make(**settings), X, signal if n_classes is None else labels(signal, n_classes), weight


def fit(name, n_rows=400, **settings):
    model, X, y, weight = case(name, n_rows, **settings)
    return model.fit(X, y, sample_weight=weight)


def outputs(model, X):
    result = getattr(model, "predict_proba", model.predict)(X)
    return np.hstack(result) if isinstance(result, list) else result


def all_outputs(model, X):
    """(rows, any): everything that is promised to be the same."""
    parts = [outputs(model, X), model.explain(X)]
    if hasattr(model, "masks"):
        parts += [model.masks(X), model.transform(X)]
    if hasattr(model, "predict_interval"):
        parts += [model.predict(X, return_std=True)[1], model.predict_interval(X)]
    return np.hstack([part.reshape(len(X), -1) for part in parts])
