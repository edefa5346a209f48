"""Tables that do not fit in memory as dense floats: files, sparse matrices, and very many rows.

python benchmarks/large.py [--only files sparse rows] [--scale 0.1]

Files take 13 GB of temporary disk. The fits that they are compared with need 16 GB of memory.
"""

import argparse
import multiprocessing
import resource
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from measuring import Row, measure, peak_megabytes, show
from scipy import sparse
from sklearn.metrics import root_mean_squared_error

import tabdet
from tabdet.verify import workloads
from tabdet.verify.workloads import Workload

ROWS_IN_A_PART = 1_000_000
TREES = {"learning_rate": 0.1, "min_samples_leaf": 20, "l2_regularization": 1, "subsample": 1}
TREES |= {"max_features": 1, "splitter": "best", "n_pairs": 0, "n_crosses": 0, "verbose": 0}
ON_FILES = TREES | {"n_estimators": 50, "max_leaf_nodes": 63}
ON_FILES |= {"n_members": 1, "validation_fraction": 0.1}


def in_a_new_process(call: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(call, *arguments).result()


def write_parts(work: Workload, folder: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    for number, start in enumerate(range(0, work.rows, ROWS_IN_A_PART)):
        X, y, _ = work.generate(min(ROWS_IN_A_PART, work.rows - start), number)
        table = pa.table({**{f"x{at}": own for at, own in enumerate(X.T.copy())}, "y": y})
        pq.write_table(table, folder / f"{number:04}.parquet", use_dictionary=False)


def fit_from_files(folder: Path, cap: int) -> tuple[float, float, str]:
    """Seconds, the peak of the whole process in bytes, and the fingerprint."""
    resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
    _load_kernels()
    start = time.perf_counter()
    model = tabdet.BoostRegressor(**ON_FILES).fit(folder, "y")
    return time.perf_counter() - start, peak_megabytes() * 2**20, model.fingerprint_


def read_and_fit(folder: Path, work: Workload) -> tuple[float, float, str]:
    """Seconds to read into one float32 array, seconds to fit, and the fingerprint."""
    import pyarrow.parquet as pq

    _load_kernels()
    start = time.perf_counter()
    X, y, first = np.empty((work.rows, work.columns), np.float32), np.empty(work.rows), 0
    for path in sorted(folder.iterdir()):
        for batch in pq.read_table(path).to_batches(2**13):
            rows, first = slice(first, first + len(batch)), first + len(batch)
            X[rows], y[rows] = batch.drop_columns("y").to_tensor().to_numpy(), batch["y"]
    middle = time.perf_counter()
    model = tabdet.BoostRegressor(**ON_FILES).fit(X, y)
    return middle - start, time.perf_counter() - middle, model.fingerprint_


def _load_kernels() -> None:
    warnings.simplefilter("ignore")
    tabdet.BoostRegressor(**ON_FILES).fit(*Workload(0, 10).generate(2000, 0)[:2])


def files(scale: float) -> Iterator[Row]:
    large = Workload(30_000_000, 50).scaled(scale)
    cap = max(large.rows * large.columns * 8 // 3, 3 * 10**9)
    for work in (large.scaled(0.1), large):
        with tempfile.TemporaryDirectory() as name:
            write_parts(work, folder := Path(name))
            seconds, peak, fingerprint = in_a_new_process(fit_from_files, folder, cap)
            reading, fitting, expected = in_a_new_process(read_and_fit, folder, work)
        assert fingerprint == expected
        yield {
            "work": str(work),
            "cap, GB": cap / 1e9,
            "fit from files, s": seconds,
            "reading, s": reading,
            "fit in memory, s": fitting,
            "over both": seconds / (reading + fitting),
            "peak, GB": peak / 1e9,
            "bytes a cell": peak / work.rows / work.columns,
        }


def sparse_table(shape: tuple[int, int], kind: str, seed: int) -> tuple[Any, np.ndarray]:
    """60 draws a row: words whose use falls off as 1 / rank, or real values in any column."""
    random, (n_rows, n_columns) = np.random.default_rng(seed), shape
    places, values = random.random(n_rows * 60), random.random(n_rows * 60, np.float32)
    columns = (
        n_columns * places if kind == "even reals" else 20 * (1 + n_columns / 20) ** places - 20
    )
    values = np.ones_like(values) if kind == "word counts" else values
    X = sparse.csr_matrix((values, columns.astype(np.int32), np.arange(n_rows + 1) * 60), shape)
    X.sum_duplicates()
    effects = np.random.default_rng(99).normal(size=500) * 2
    return X, X[:, :500] @ effects + random.normal(size=n_rows) * 0.5


def sparse_tables(scale: float, n_draws: int) -> Iterator[Row]:
    """Against LightGBM in its fastest mode for these: by columns, which it bundles."""
    from lightgbm import LGBMRegressor

    ours = tabdet.BoostRegressor(**TREES, max_leaf_nodes=31, validation_fraction=None)
    peer = LGBMRegressor(reg_lambda=1, force_col_wise=True, verbose=-1)
    models = ours.set_params(**workloads.ROUNDS), peer.set_params(**workloads.ROUNDS)
    for model in models:
        model.fit(*sparse_table((2000, 2000), "word counts", 0))
    large = int(100_000 * scale), 50_000
    kinds = "word counts", "even reals"
    for shape, kind in [*((large, kind) for kind in kinds), ((8000, 10_000), "word counts")]:
        ratios: list[list[float]] = []
        for draw in range(n_draws):
            X, y = sparse_table(shape, kind, draw)
            later, truth = sparse_table((20_000, shape[1]), kind, n_draws + draw)
            fits = [measure(model.fit, X, y) for model in models]
            runs = [measure(model.predict, later) for model in models]
            errors = [root_mean_squared_error(truth, run.result) for run in runs]
            times = [second.seconds / first.seconds for first, second in (fits, runs)]
            ours_over = errors[0] / errors[1], fits[0].megabytes / fits[1].megabytes
            ratios.append([fits[0].seconds, *times, *ours_over, fits[0].megabytes])
        names = "our fit, s", "speed-up", "of prediction", "error", "memory", "our MB"
        means = map(statistics.fmean, zip(*ratios, strict=True))
        yield {
            "work": f"{shape[0]:,} x {shape[1]:,}, {kind}",
            **dict(zip(names, means, strict=True)),
        }


def many_rows(scale: float) -> Iterator[Row]:
    """More than 2**27 rows, for which a histogram's cell needs a third word."""
    random, n_rows = np.random.default_rng(0), int(135_000_000 * scale)
    X = random.standard_normal((n_rows, 2), np.float32)
    y = np.sin(2 * X[:, 0]) + (X[:, 1] > 0.5) + random.standard_normal(n_rows, np.float32) * 0.5
    settings = TREES | {"learning_rate": 0.4, "n_estimators": 12, "max_leaf_nodes": 63}
    model = tabdet.BoostRegressor(**settings, validation_fraction=None)
    run = measure(partial(model.fit, X, y))
    error = root_mean_squared_error(y[: 10**6], model.predict(X[: 10**6]))
    yield {
        "work": f"{n_rows:,} x 2",
        "fit, s": run.seconds,
        "bytes a row": run.megabytes * 2**20 / n_rows,
        "rows in the first tree": int(model.module_.count[0]),
        "error over the noise": f"{error / 0.5:.4f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    names = ["files", "sparse", "rows"]
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--draws", type=int, default=2, help="of each sparse table")
    parser.add_argument("--scale", type=float, default=1, help="a factor on the number of rows")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    sections = files, partial(sparse_tables, n_draws=arguments.draws), many_rows
    for name in arguments.only:
        show(sections[names.index(name)](arguments.scale))


if __name__ == "__main__":
    main()
