"""Time whole fits of tabdet and its peers in turns, on the same cores and at equal settings.

python benchmarks/speed.py [--only boost tabnet] [--repeats 3] [--scale 0.1]
"""

import argparse
import statistics
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import log_loss, root_mean_squared_error

import tabdet


class Workload(NamedTuple):
    rows: int
    columns: int
    n_classes: int | None = None
    weighted: bool = False
    bins: int = 255
    width: int = 8  # of a TabNet

    def __str__(self) -> str:
        task = f"{self.n_classes} classes" if self.n_classes else "regression"
        return f"{self.rows:,} x {self.columns}, {task}" + ", weights" * self.weighted


WORKLOADS = {
    "boost": [
        Workload(10_000_000, 10, weighted=True, bins=63),
        Workload(800_000, 100, 2),
        Workload(72_435, 413),
        Workload(100_000, 54, 7),
        Workload(2_000, 20),
    ],
    "tabnet": [Workload(50_000, 54, 7, width=8), Workload(50_000, 54, 7, width=64)],
}
TEST_ROWS = 20_000
Fit = Callable[[np.ndarray, np.ndarray, np.ndarray | None], Any]


def generate(work: Workload, n_rows: int, seed: int) -> tuple[np.ndarray, np.ndarray, Any]:
    """Smooth effects, steps and interactions of ten columns, weak effects of all, and noise."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, work.columns), np.float32)
    y = X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + (X[:, 3] > 0.5) * X[:, 4] + abs(X[:, 5:10]).sum(1)
    y = y + X.sum(1) / work.columns**0.5 + rng.standard_normal(n_rows) * 0.5
    if work.n_classes:
        y = np.digitize(y, np.linspace(0, 8, work.n_classes + 1)[1:-1])
    return X, y, rng.uniform(0.5, 2, n_rows) if work.weighted else None


def boosters(work: Workload) -> Iterator[tuple[str, Fit]]:
    import lightgbm

    kind = "Classifier" if work.n_classes else "Regressor"
    shared = {"n_estimators": 100, "learning_rate": 0.1}

    def fit(make: Callable[[], Any], X: np.ndarray, y: np.ndarray, weight: Any) -> Any:
        return make().fit(X, y, sample_weight=weight)

    ours = {"max_leaf_nodes": 63, "min_samples_leaf": 20, "l2_regularization": 1, "verbose": 0}
    ours |= {"max_bins": work.bins, "subsample": 1, "max_features": 1, "validation_fraction": None}
    yield "tabdet", partial(fit, partial(getattr(tabdet, "Boost" + kind), **shared, **ours))
    theirs = {"num_leaves": 63, "reg_lambda": 1, "max_bin": work.bins, "verbose": -1}
    for layout in ("row", "col"):
        make = getattr(lightgbm, "LGBM" + kind)
        make = partial(make, **shared, **theirs, **{f"force_{layout}_wise": True})
        yield f"LightGBM {layout}-wise", partial(fit, make)


def networks(work: Workload) -> Iterator[tuple[str, Fit]]:
    from pytorch_tabnet.tab_model import TabNetClassifier

    shape = {"n_d": work.width, "n_a": work.width, "n_steps": 3, "n_shared": 2, "n_independent": 2}
    shape |= {"gamma": 1.3, "mask_type": "sparsemax", "verbose": 0}
    schedule = {"max_epochs": 10 if work.width < 32 else 3, "batch_size": 1024}

    def ours(X: np.ndarray, y: np.ndarray, weight: None) -> Any:
        plain = {"n_members": 1, "numeric_embedding": None, "validation_fraction": None}
        model = tabdet.TabNetClassifier(**shape, **schedule, **plain, dropout=0, learning_rate=0.02)
        return model.fit(X, y)

    def theirs(X: np.ndarray, y: np.ndarray, weight: None) -> Any:
        model = TabNetClassifier(**shape, device_name="cpu")
        with redirect_stdout(None):
            model.fit(X, y, **schedule, compute_importance=False)
        return model

    yield "tabdet", ours
    yield "pytorch-tabnet", theirs


def race(work: Workload, fits: dict[str, Fit], repeats: int) -> list[str]:
    """A table row: tabdet against the fastest of the others."""
    train, (X_test, y_test, _) = generate(work, work.rows, 0), generate(work, TEST_ROWS, 1)
    for fit in fits.values():  # Compile kernels and load libraries.
        fit(*generate(work, 1100, 2))
    seconds: dict[str, list[float]] = {name: [] for name in fits}
    errors = {}
    for _ in range(repeats):
        for name, fit in fits.items():
            start = time.perf_counter()
            model = fit(*train)
            seconds[name].append(time.perf_counter() - start)
            if work.n_classes:
                errors[name] = log_loss(y_test, model.predict_proba(X_test))
            else:
                errors[name] = root_mean_squared_error(y_test, model.predict(X_test))
    medians = {name: statistics.median(times) for name, times in seconds.items()}
    own = medians.pop("tabdet")
    peer = min(medians, key=medians.__getitem__)
    ratios = medians[peer] / own, errors["tabdet"] / errors[peer]
    return [peer, f"{own:.2f}", f"{medians[peer]:.2f}", f"{ratios[0]:.2f}x", f"{ratios[1]:.3f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(WORKLOADS), default=list(WORKLOADS))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1, help="a factor on the number of rows")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    print("| work | fastest peer | tabdet, s | peer, s | speed-up | error, over the peer's |")
    print("|---" * 6 + "|")
    for family in arguments.only:
        for work in WORKLOADS[family]:
            work = work._replace(rows=max(2000, int(work.rows * arguments.scale)))
            fits = dict((boosters if family == "boost" else networks)(work))
            title = (
                f"Boosting, {work}"
                if family == "boost"
                else f"TabNet of width {work.width}, {work}"
            )
            print("|", " | ".join([title, *race(work, fits, arguments.repeats)]), "|", flush=True)


if __name__ == "__main__":
    main()
