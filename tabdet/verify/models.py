"""A small awkward table, and a small model of every kind.

The data comes from integer arithmetic, so that it is the same on every machine.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

import tabdet
from tabdet.estimators.base import fitted_of
from tabdet.table.columns import Columns, Frame

NETWORK = {"n_d": 5, "n_a": 4, "max_epochs": 2, "batch_size": 100, "verbose": 0}
UNTRIED = {"n_pairs": 0, "splitter": "best", "max_subset_levels": 32}
TREES = {"n_estimators": 6, "max_leaf_nodes": 7, "learning_rate": 0.3, "verbose": 0} | UNTRIED
SOFT = TREES | {"boosting_rate": 0.3, "learning_rate": 0.02, "max_epochs": 2, "batch_size": 100}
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
_WORDS = (
    *("the", "parcel", "Arrived", "STRASSE", "straße", "naïve", "nai\u0308ve", "ΟΔΟΣ", "доставка"),
    *("配送很快", "ありがとう", "ขอบคุณ", "شكرا", "धन्यवाद", "\U0001f44d", "3.5kg", "wasn't"),
)


class Case(NamedTuple):
    kind: str
    settings: dict[str, Any]
    classes: int | tuple[int, ...] | None = None  # how many, for each task
    has_text: bool = False
    has_gaps: bool = False  # in two targets


def pseudo_random(n_rows: int, n_columns: int, seed: int = 0) -> np.ndarray:
    """Uniform on [-1, 1). NumPy never changes this generator."""
    whole = np.random.RandomState(seed).randint(-(2**20), 2**20, (n_rows, n_columns), np.int64)
    return whole / 2**20


def table(n_rows: int = 400, has_text: bool = False) -> tuple[Frame, np.ndarray, np.ndarray]:
    """Categories, dates, booleans, gaps and repeated rows; a target; and weights."""
    u = pseudo_random(n_rows, 8)
    u[-20:] = u[0]
    town = ((u[:, 2] + 1) * 3).astype(int)
    columns = {
        "size": np.where(u[:, 5] > 0.8, np.nan, u[:, 0] * 1000),
        "ratio": u[:, 1],
        "town": np.array(["Ayr", "Bath", "Cork", "Diss", "Ely", None], object)[town],
        "day": np.datetime64("2024-01-01") + (u[:, 3] * 300).astype(int),
        "flag": u[:, 4] > 0,
    }
    signal = u[:, 0] + u[:, 1] * u[:, 1] + town % 2 + u[:, 6] * 0.25
    if has_text:
        columns |= _text_columns(u)
        signal = signal + (u[:, 5] > 0) + (town // 2 % 2 == columns["flag"]) * 2
    return Frame(columns), signal, np.floor((u[:, 7] + 1) * 4) * 0.3


def _text_columns(u: np.ndarray) -> dict[str, np.ndarray]:
    """Prose in several scripts, names that recur, and times of day written with their zone."""
    picks = (u[:, [0, 1, 3, 4, 6, 7]] * 2**20).astype(int) % len(_WORDS)
    moods = np.where(u[:, 5] > 0, "Très bien!", "Плохо.")
    remarks = [
        " ".join([mood, *(_WORDS[at] for at in own)])
        for mood, own in zip(moods, picks, strict=True)
    ]
    sent = np.datetime64("2024-01-02T00:00") + (u[:, 3] * 432_000 + u[:, 6] * 1000).astype(int)
    return {
        "remark": np.where(u[:, 2] > 0.9, None, np.array(remarks, object)),  # type: ignore[call-overload]
        "name": np.array([f"{_WORDS[first]} {_WORDS[last]}" for first, last in picks[:, :2]]),
        "sent": np.array([f"{each}+05:30" for each in sent.astype(str)]),
    }


def labels(signal: np.ndarray, n_classes: int | tuple[int, ...]) -> np.ndarray:
    if isinstance(n_classes, tuple):
        return np.column_stack([labels(signal, n) for n in n_classes])
    edges = [0.8] if n_classes == 2 else [0.3, 1.2]
    return np.array(["low", "mid", "top"])[np.searchsorted(edges, signal)]


def log_cosh(raw: Tensor, y: Tensor) -> Tensor:
    miss = raw - y
    return tabdet.exact.log(tabdet.exact.exp(miss) + tabdet.exact.exp(-miss))


_ONE, _TWO = TREES | {"n_members": 1}, TREES | {"n_members": 2}
_QUANTILE = {"loss": "quantile", "quantile": 0.8, "monotonic_cst": [1, 0, 0, -1, 0]}
_CONSTRAINED = {
    "interaction_cst": [[0, 1, 2], [2, 3]],
    "l1_regularization": 0.5,
    "min_split_gain": 0.05,
}
_TRIALS = {"n_members": 1, "stopping_metric": "auc", "n_estimators": 3, "verbose": 0}
_BALANCED = {"class_weight": "balanced", "stopping_metric": "balanced_accuracy"}
_FORECAST = {"time_column": 3, "offset_column": 1, "loss": "poisson"}
_FINE_TUNED = {"n_members": 2, "pretrainer": NETWORK}
_TEXT = {"text_features": [5, 6]}
_BLENDED_NETWORK = {"model": "TabNet", "n_d": 5, "n_a": 4, "max_epochs": 3, "learning_rate": 0.1}
_BLENDED_TREES = {"model": "Boost", "n_estimators": 2, "max_leaf_nodes": 4, "learning_rate": 0.2}
_BLEND = {
    "estimators": [_BLENDED_TREES | UNTRIED, _BLENDED_NETWORK],
    "n_members": 2,
    "validation_fraction": 0.7,
    "verbose": 0,
}
MODELS = {
    "boost-regressor": Case("BoostRegressor", _TWO),
    "boost-binary": Case("BoostClassifier", _ONE, 2),
    "boost-multiclass": Case("BoostClassifier", _TWO, 3),
    "boost-features": Case(
        "BoostClassifier", _TWO | ALL_FEATURES | {"class_weight": "balanced"}, 3
    ),
    "boost-trials": Case("BoostClassifier", _TRIALS, 2),
    "boost-quantile": Case("BoostRegressor", _TWO | _QUANTILE | {"validation_fraction": 0.6}),
    "boost-tweedie": Case("BoostRegressor", _ONE | {"loss": "tweedie", "stopping_metric": "rmse"}),
    "boost-own-loss": Case("BoostRegressor", _ONE | {"loss": log_cosh}),
    "boost-forecast": Case("BoostRegressor", _TWO | _FORECAST | {"max_subset_levels": 2}),
    "boost-text": Case("BoostRegressor", _TWO | _TEXT | {"n_crosses": 2}, has_text=True),
    "boost-constrained": Case("BoostRegressor", _TWO | ALL_FEATURES | _CONSTRAINED, has_gaps=True),
    "boost-labels": Case(
        "BoostClassifier", _TWO | {"metrics": ["auc"], "patience": 1}, (2, 3), has_gaps=True
    ),
    "boost-ranker": Case("BoostRanker", _TWO | {"max_subset_levels": 2, "ndcg_depth": 3}),
    "boost-survival": Case("BoostSurvival", _TWO | {"stopping_metric": "concordance"}),
    "tabnet-regressor": Case("TabNetRegressor", NETWORK | {"mask_type": "sparsemax"}),
    "tabnet-multiclass": Case("TabNetClassifier", NETWORK | {"n_members": 1}, 3),
    "tabnet-fine-tuned": Case("TabNetClassifier", NETWORK | _FINE_TUNED, 2),
    "tabnet-options": Case("TabNetRegressor", NETWORK | ALL_OPTIONS),
    "tabnet-multitask": Case("TabNetMultiTaskClassifier", NETWORK | _BALANCED, (2, 3)),
    "tabnet-forecast": Case("TabNetRegressor", NETWORK | _FORECAST | {"n_members": 1}),
    "tabnet-text": Case("TabNetClassifier", NETWORK | _TEXT | _FINE_TUNED, 2, has_text=True),
    "soft-regressor": Case("SoftForestRegressor", SOFT | {"n_members": 1}),
    "soft-features": Case("SoftForestClassifier", SOFT | ALL_FEATURES | {"n_members": 2}, 3),
    "blend-multiclass": Case("BlendClassifier", _BLEND, 3),
}


def case(name: str, n_rows: int = 400, **changes: Any) -> tuple[Any, Frame, np.ndarray, np.ndarray]:
    """An unfitted estimator, X, y and weights."""
    kind, settings, _, has_text, _ = MODELS[name]
    if "pretrainer" in settings:
        settings = settings | {"pretrainer": tabdet.TabNetPretrainer(**settings["pretrainer"])}
    X, y, weight = table(n_rows, has_text)
    y = np.maximum(y, 0) if settings.get("loss") == "tweedie" else y
    y = np.floor(y * y * 2) if settings.get("loss") == "poisson" else y
    model = getattr(tabdet, kind)(**settings | changes)
    return model, X, target_for(name, y), weight


def target_for(name: str, signal: np.ndarray) -> np.ndarray:
    kind, _, classes, _, has_gaps = MODELS[name]
    if kind == "BoostRanker":
        return np.floor(abs(signal) * 4) / 2
    if kind == "BoostSurvival":  # with tied times
        return np.column_stack([np.floor(abs(4 - signal) * 20), np.floor(signal * 999) % 3 > 0])
    y = signal if classes is None else labels(signal, classes)
    if not has_gaps:
        return y
    y = np.column_stack([y, y * y]) if classes is None else y.astype(object)
    y[np.floor(signal * 999)[:, None] % 5 == [0, 1]] = np.nan if classes is None else None
    return y


def queries(name: str, X: Any) -> dict[str, np.ndarray]:
    """What a ranker's `fit` needs beside these rows of the table: a query for each fortnight."""
    if MODELS[name].kind != "BoostRanker":
        return {}
    return {"groups": Columns(X, "X").read(3).numbers() // (14 * 86_400)}


def rows_for(model: Any) -> Frame:
    """The X of the table that a reference model was fitted on."""
    return table(has_text=model.n_features_in_ > table(1)[0].shape[1])[0]


def outputs(model: Any, X: Any) -> np.ndarray:
    result = getattr(model, "predict_proba", model.predict)(X)
    return np.hstack(result) if isinstance(result, list) else result


def all_outputs(model: Any, X: Any) -> np.ndarray:
    """(rows, any): everything that is promised to be the same."""
    parts = [outputs(model, X), model.explain(X)]
    if hasattr(model, "masks"):
        parts += [model.masks(X), model.transform(X)]
    if hasattr(model, "predict_set") and fitted_of(model).sets is not None:
        sets = model.predict_set(X)
        parts += sets if isinstance(sets, list) else [sets]
    if hasattr(model, "predict_interval"):
        parts += [model.predict(X, return_std=True)[1], model.predict_interval(X)]
    if hasattr(model, "predict_survival"):
        parts += [model.predict_survival(X, [30, 50.5, 70]), model.predict_quantiles(X, [0.1, 0.9])]
    return np.hstack([part.reshape(len(parts[0]), -1) for part in parts])
