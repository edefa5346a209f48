"""Generated tables, and the models that race on them at equal settings."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import log_loss, root_mean_squared_error

import tabdet

Fit = Callable[[np.ndarray, np.ndarray, np.ndarray | None], Any]


class Workload(NamedTuple):
    rows: int
    columns: int
    n_classes: int | None = None
    weighted: bool = False
    bins: int = 255
    width: int = 0  # of a TabNet

    def __str__(self) -> str:
        task = f", {self.n_classes} classes" if self.n_classes else ""
        extras = ", weights" * self.weighted + f", width {self.width}" * self.is_network
        return f"{self.rows:,} x {self.columns}{task}{extras}"

    @property
    def kind(self) -> str:
        return "Classifier" if self.n_classes else "Regressor"

    @property
    def is_network(self) -> bool:
        return self.width > 0

    def scaled(self, factor: float) -> Workload:
        return self._replace(rows=max(2000, int(self.rows * factor)))

    def generate(self, n_rows: int, seed: int) -> tuple[np.ndarray, np.ndarray, Any]:
        """Smooth effects, steps and interactions of ten columns, weak effects of all, and noise."""
        rng = np.random.default_rng(seed)
        X = rng.standard_normal((n_rows, self.columns), np.float32)
        y = X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + (X[:, 3] > 0.5) * X[:, 4]
        y = y + abs(X[:, 5:10]).sum(1) + X.sum(1) / self.columns**0.5
        y = y + rng.standard_normal(n_rows) * 0.5
        if self.n_classes:
            y = np.digitize(y, np.linspace(0, 8, self.n_classes + 1)[1:-1])
        return X, y, rng.uniform(0.5, 2, n_rows) if self.weighted else None

    def predict(self, model: Any, X: np.ndarray) -> np.ndarray:
        return model.predict_proba(X) if self.n_classes else model.predict(X)

    def error(self, y: np.ndarray, predicted: np.ndarray) -> float:
        return (log_loss if self.n_classes else root_mean_squared_error)(y, predicted)


FORESTS = [
    Workload(10_000_000, 10, weighted=True, bins=63),
    Workload(800_000, 100, 2),
    Workload(72_435, 413),
    Workload(100_000, 54, 7),
    Workload(2_000, 20),
]
WIDE_PREDICTIONS = [Workload(30_000, 90), Workload(30_000, 350)]
NETWORKS = [Workload(50_000, 54, 7, width=8), Workload(50_000, 54, 7, width=64)]
DEFAULT_NETWORKS = [Workload(5_000, 20, 2), Workload(30_000, 54, 7)]
ROUNDS = {"n_estimators": 100, "learning_rate": 0.1}


def _fit(make: Callable[[], Any], X: np.ndarray, y: np.ndarray, weight: Any) -> Any:
    return make().fit(X, y, sample_weight=weight)


def our_forest(work: Workload, device: str = "cpu", **changes: Any) -> Fit:
    settings: dict[str, Any] = {
        "max_leaf_nodes": 63,
        "min_samples_leaf": 20,
        "l2_regularization": 1,
    }
    settings |= {"max_bins": work.bins, "subsample": 1, "max_features": 1}
    settings |= {"validation_fraction": None, "verbose": 0, "device": device}
    return partial(
        _fit, partial(getattr(tabdet, "Boost" + work.kind), **ROUNDS | settings | changes)
    )


def peer_forests(work: Workload, device: str = "cpu", **changes: Any) -> dict[str, Fit]:
    """Those that are installed, and run on the device."""
    lightgbm = {"num_leaves": 63, "reg_lambda": 1, "max_bin": work.bins, "verbose": -1}
    leafwise = {"grow_policy": "lossguide", "max_leaves": 63, "max_depth": 0, "max_bin": work.bins}
    leafwise |= {"tree_method": "hist", "min_child_weight": 1 if work.n_classes else 20}
    peers = {"XGBoost": ("xgboost", "XGB", leafwise | {"device": device})}
    if device == "cpu":
        peers["LightGBM by rows"] = "lightgbm", "LGBM", lightgbm | {"force_row_wise": True}
        peers["LightGBM by columns"] = "lightgbm", "LGBM", lightgbm | {"force_col_wise": True}
        peers["hessboost"] = "hessboost.sklearn", "Hessboost", leafwise
    return {
        name: partial(
            _fit,
            partial(getattr(import_module(module), prefix + work.kind), **ROUNDS | own | changes),
        )
        for name, (module, prefix, own) in peers.items()
        if find_spec(module.partition(".")[0])
    }


def _shape(work: Workload) -> tuple[dict[str, Any], dict[str, Any]]:
    shape: dict[str, Any] = {
        "n_d": work.width,
        "n_a": work.width,
        "n_steps": 3,
        "n_shared": 2,
        "n_independent": 2,
    }
    shape |= {"gamma": 1.3, "mask_type": "sparsemax", "verbose": 0}
    return shape, {"max_epochs": 10 if work.width < 32 else 3, "batch_size": 1024}


def our_network(work: Workload, device: str = "cpu", **changes: Any) -> Fit:
    shape, schedule = _shape(work)
    settings: dict[str, Any] = {
        "n_members": 1,
        "numeric_embedding": None,
        "validation_fraction": None,
    }
    settings |= {"dropout": 0, "learning_rate": 0.02, "device": device}
    return partial(_fit, partial(tabdet.TabNetClassifier, **shape | schedule | settings | changes))


def peer_networks(work: Workload, device: str = "cpu") -> dict[str, Fit]:
    shape, schedule = _shape(work)

    def fit(X: np.ndarray, y: np.ndarray, weight: Any) -> Any:
        from pytorch_tabnet.tab_model import TabNetClassifier

        model = TabNetClassifier(**shape, device_name=device)
        with redirect_stdout(None):
            model.fit(X, y, **schedule, compute_importance=False)
        return model

    return {"pytorch-tabnet": fit} if find_spec("pytorch_tabnet") else {}
