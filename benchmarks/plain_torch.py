"""A default fit of a small table in plain torch, against the CPU kernels.

    python benchmarks/plain_torch.py --busy 2

`--busy` starts that many processes which only spin, as other work on the machine would.
"""

import argparse
import os
import subprocess
import sys
import warnings
from contextlib import ExitStack

import numpy as np
from measuring import Row, measure, show
from sklearn.exceptions import ConvergenceWarning

import tabdet


def fit(kernels: str, X: np.ndarray, y: np.ndarray) -> str:
    os.environ["TABDET_KERNELS"] = kernels
    return tabdet.BoostRegressor(n_estimators=40, verbose=0).fit(X, y).fingerprint_


def compare(n_rows: int) -> Row:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 10))
    y = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + (X[:, 3] > 0) + 0.3 * rng.normal(size=n_rows)
    fit("numba", X, y)  # loads the kernels
    fast, plain = (measure(fit, kernels, X, y) for kernels in ("numba", "torch"))
    row = {"Rows": n_rows, "Kernels, s": fast.seconds, "Plain torch, s": plain.seconds}
    return row | {"Ratio": plain.seconds / fast.seconds, "Same model": fast.result == plain.result}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[3300])
    parser.add_argument("--busy", type=int, default=0)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    with ExitStack() as spinning:
        for _ in range(arguments.busy):
            process = subprocess.Popen([sys.executable, "-c", "while True: pass"])
            spinning.enter_context(process)
            spinning.callback(process.kill)
        show(map(compare, arguments.rows))


if __name__ == "__main__":
    main()
