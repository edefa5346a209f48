"""Default boosting on generated tables of 11 classes, beside LightGBM.

    python benchmarks/many_classes.py --draws 3

The error is the log loss on new rows. LightGBM stops early on a fifth of the training rows.
"""

import argparse
import time
from collections.abc import Callable
from typing import Any

import lightgbm
import numpy as np
from measuring import Row, show
from sklearn.datasets import make_classification
from sklearn.metrics import log_loss

import tabdet

_COLUMNS, _CLASSES, _TEST_ROWS = 40, 11, 10_000
Table = tuple[np.ndarray, np.ndarray]


def clusters(n_rows: int, seed: int) -> Table:
    shape = {"n_informative": 12, "n_redundant": 6, "n_classes": _CLASSES, "class_sep": 1.5}
    return make_classification(n_rows, _COLUMNS, **shape, random_state=seed)


def linear(n_rows: int, seed: int) -> Table:
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, _COLUMNS))
    logits = X[:, :15] @ rng.normal(0, 0.6, (15, _CLASSES))
    return X, (logits + rng.gumbel(size=logits.shape)).argmax(1)


def rules(n_rows: int, seed: int) -> Table:
    """Each class is likelier in four boxes, each bounded in two columns."""
    rng = np.random.default_rng(seed)
    X, logits = rng.random((n_rows, _COLUMNS)), np.zeros((n_rows, _CLASSES))
    for k in np.repeat(range(_CLASSES), 4):
        columns, sides = rng.choice(10, 2, replace=False), rng.random(2) < 0.5
        logits[:, k] += 2.5 * ((X[:, columns] > rng.uniform(0.2, 0.8, 2)) == sides).all(1)
    return X, (logits + rng.gumbel(size=logits.shape)).argmax(1)


def ours(X: np.ndarray, y: np.ndarray) -> tuple[Any, int]:
    """The model, and its number of trees."""
    model = tabdet.BoostClassifier(random_state=0, verbose=0).fit(X, y)
    return model, len(model.module_.root)


def peer(X: np.ndarray, y: np.ndarray) -> tuple[Any, int]:
    model, n_held = lightgbm.LGBMClassifier(n_estimators=2000, verbose=-1, n_jobs=1), len(X) // 5
    stop = lightgbm.early_stopping(30, verbose=False)
    model.fit(X[n_held:], y[n_held:], eval_set=[(X[:n_held], y[:n_held])], callbacks=[stop])
    return model, model.best_iteration_ * _CLASSES


def measure(generate: Callable[[int, int], Table], n_rows: int, n_draws: int) -> Row:
    row: Row = {"Table": generate.__name__}
    for name, fit in {"tabdet": ours, "LightGBM": peer}.items():
        figures = []
        for draw in range(n_draws):
            X, y = generate(n_rows + _TEST_ROWS, 100 + draw)
            start = time.process_time()
            model, n_trees = fit(X[:n_rows], y[:n_rows])
            seconds = time.process_time() - start
            error = log_loss(y[n_rows:], model.predict_proba(X[n_rows:]))
            figures.append((error, seconds, n_trees))
        error, seconds, n_trees = np.mean(figures, 0).tolist()
        row |= {f"{name}: error": f"{error:.3f}", f"{name}: CPU, s": seconds}
        row[f"{name}: trees"] = f"{n_trees:,.0f}"
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=4000)
    parser.add_argument("--draws", type=int, default=3)
    arguments = parser.parse_args()
    ours(*rules(200, 0))  # loads the kernels
    show(measure(each, arguments.rows, arguments.draws) for each in (clusters, linear, rules))


if __name__ == "__main__":
    main()
