"""The error and CPU time of default boosting, as the rows grow.

    python benchmarks/more_rows.py --rows 100000 200000 400000 --draws 2

The noise has a deviation of 1. The error is the RMSE against the target without it, on new rows.
"""

import argparse
import time
from collections.abc import Callable

import numpy as np
from measuring import Row, show
from sklearn.metrics import root_mean_squared_error

import tabdet

_COLUMNS, _TEST_ROWS = 10, 50_000
_ROWS = [50_000, 100_000, 200_000, 200_001, 400_000, 800_000, 1_600_000, 3_200_000]
_SHOWN = "n_members", "validation_fraction", "max_leaf_nodes", "learning_rate"


def inputs(rng: np.random.Generator, n_rows: int) -> np.ndarray:
    """With 200 values to a column, so that the bins set no floor to the error."""
    return (rng.integers(200, size=(n_rows, _COLUMNS)) / 199).astype(np.float32)


def smooth(X: np.ndarray) -> np.ndarray:
    """Friedman's first function."""
    waves = 10 * np.sin(np.pi * X[:, 0] * X[:, 1])
    return waves + 20 * (X[:, 2] - 0.5) ** 2 + 10 * X[:, 3] + 5 * X[:, 4]


def stepped(X: np.ndarray) -> np.ndarray:
    """Forty boxes, each bounded in three columns."""
    rng, y = np.random.default_rng(0), np.zeros(len(X))
    for _ in range(40):
        columns, sides = rng.choice(_COLUMNS, 3, replace=False), rng.random(3) < 0.5
        y += rng.normal() * ((X[:, columns] > rng.uniform(0.2, 0.8, 3)) == sides).all(1)
    return y


def measure(signal: Callable[[np.ndarray], np.ndarray], n_rows: int, n_draws: int) -> Row:
    """The settings are those of the last draw."""
    errors, seconds = [], []
    for draw in range(n_draws):
        rng = np.random.default_rng([draw, 1])
        X_test, X = (inputs(rng, n) for n in (_TEST_ROWS, n_rows))
        y = signal(X) + np.random.default_rng([draw, 2]).standard_normal(n_rows)
        start = time.process_time()
        model = tabdet.BoostRegressor(random_state=draw, verbose=0).fit(X, y)
        seconds.append(time.process_time() - start)
        errors.append(root_mean_squared_error(signal(X_test), model.predict(X_test)))
    row = {"Problem": signal.__name__, "Rows": f"{n_rows:,}", "Error": float(np.mean(errors))}
    row |= {"CPU, s": float(np.mean(seconds)), "Rounds": round(np.mean(model.n_iter_))}
    return row | {name: model.settings_[name] for name in _SHOWN}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=_ROWS)
    parser.add_argument("--draws", type=int, default=3)
    arguments = parser.parse_args()
    measure(smooth, 500, 1)  # loads the kernels
    problems = [(signal, n_rows) for signal in (smooth, stepped) for n_rows in arguments.rows]
    show(measure(*each, arguments.draws) for each in problems)


if __name__ == "__main__":
    main()
