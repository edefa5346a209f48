"""Boosting on two one-thread workers against one: time, memory and traffic. For Linux.

python benchmarks/workers.py [--rows 5000000] [--columns 50] [--rounds 300]

Time is the whole fit, with the start of the second process. Memory is the first worker's peak
over that of a tiny fit, counting only its own share of the input.
"""

import argparse
import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
from lightning.pytorch import Callback

import tabdet


class Traffic(Callback):
    """What the first worker hands to collectives in a step."""

    def __init__(self) -> None:
        self.readings: list[tuple[int, int]] = []

    def on_train_batch_start(self, trainer, module, *_) -> None:
        group = module._hardware.group
        self.readings.append((group.n_bytes, group.n_calls) if group else (0, 0))

    def per_step(self) -> dict[str, float]:
        n_bytes, n_calls = np.median(np.diff(self.readings, axis=0), 0)
        return {"MB sent a step": n_bytes / 1e6, "collectives a step": n_calls}


def table(n_rows: int, n_columns: int) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(0)
    X = random.standard_normal((n_rows, n_columns), np.float32)
    return X, np.sin(X[:, 0] * 2) + X[:, 1] * X[:, 2] + random.standard_normal(n_rows, np.float32)


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def boost(
    n_workers: int, n_rows: int, n_columns: int, n_rounds: int
) -> tuple[str, dict[str, float]]:
    traffic = Traffic()
    model = tabdet.BoostRegressor(
        n_estimators=2,
        max_leaf_nodes=63,
        max_bins=63,
        validation_fraction=None,
        n_workers=n_workers,
        n_jobs=1,
        verbose=0,
    )
    model.fit(*table(5000, n_columns))
    start = time.perf_counter()
    model.fit(*table(5000, n_columns))
    tiny = time.perf_counter() - start
    before, (X, y) = peak_megabytes(), table(n_rows, n_columns)
    start = time.perf_counter()
    model.set_params(n_estimators=n_rounds, callbacks=[traffic]).fit(X, y)
    seconds, first = time.perf_counter() - start, peak_megabytes() - before
    others_rows = (X.nbytes + y.nbytes) / 2**20 * (1 - 1 / n_workers)
    found = {"seconds": seconds, "for a tiny fit": tiny, "MB for a worker": first - others_rows}
    return model.fingerprint_, found | traffic.per_step()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--columns", type=int, default=50)
    parser.add_argument("--rounds", type=int, default=300)
    arguments = parser.parse_args()
    fingerprints, rows = set(), {}
    for n_workers in (1, 2):  # Each in a fresh process, whose peak is its own.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            run = pool.submit(boost, n_workers, arguments.rows, arguments.columns, arguments.rounds)
            fingerprint, rows[f"boosting on {n_workers}"] = run.result()
            fingerprints.add(fingerprint)
    traffic = Traffic()
    network = tabdet.TabNetRegressor(max_epochs=1, n_workers=2, callbacks=[traffic], verbose=0)
    network.fit(*table(10_000, 10))
    rows["default TabNet on 2"] = traffic.per_step()
    print(pd.DataFrame(rows).T.to_string(float_format="{:.4g}".format, na_rep=""))
    speed_up = rows["boosting on 1"]["seconds"] / rows["boosting on 2"]["seconds"]
    print(f"speed-up {speed_up:.2f}; equal fingerprints: {len(fingerprints) == 1}")


if __name__ == "__main__":
    main()
