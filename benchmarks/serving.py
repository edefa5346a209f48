"""The section of `speed.py` on serving: default models from their files, beside LightGBM's."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from measuring import Row

import tabdet
from tabdet.verify.workloads import Workload

# family, rows, numeric columns, categories
_JOBS = [
    ("Boost", 20_000, 10, 0),
    ("Boost", 20_000, 200, 0),
    ("Boost", 20_000, 10, 10),
    ("TabNet", 2_000, 10, 10),
    ("SoftForest", 2_000, 10, 10),
]
_SINGLE_ROWS = 200
# Each loads the file at `path`, and answers one row of missing values.
_STARTS = {
    ".onnx": """import numpy, onnxruntime
session = onnxruntime.InferenceSession(path)
cell = {"tensor(double)": numpy.array([numpy.nan]), "tensor(string)": numpy.array([""], object)}
session.run(None, {own.name: cell[own.type] for own in session.get_inputs()})""",
    ".tabdet": """import tabdet
model = tabdet.load(path)
model.predict(dict.fromkeys(model.feature_names_in_))""",
    ".txt": """import lightgbm, numpy
model = lightgbm.Booster(model_file=path)
model.predict(numpy.full((1, model.num_feature()), numpy.nan))""",
}
_PEAK = "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"


def table(n_rows: int, n_numbers: int, n_categories: int) -> tuple[Any, np.ndarray]:
    import pandas as pd

    numbers, y, _ = Workload(n_rows, n_numbers).generate(n_rows, 0)
    X, rng = pd.DataFrame(numbers, dtype=float).add_prefix("number"), np.random.default_rng(0)
    for at in range(n_categories):
        codes = rng.integers(0, n_levels := 3 + 3 * at, n_rows)
        X[f"category{at}"] = pd.Categorical([f"level {code}" for code in codes])
        y = y + rng.normal(size=n_levels)[codes] * 0.3
    return X, y


def cold_start(path: Path, repeats: int) -> tuple[float, float]:
    """Seconds from starting Python to its end after one answer, and the peak of its megabytes."""
    script, seconds = f"path = {json.dumps(str(path))}\n{_STARTS[path.suffix]}\n{_PEAK}", []
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    for _ in range(1 + repeats):  # The first may compile the packages' source.
        start = time.perf_counter()
        kilobytes = subprocess.check_output([sys.executable, "-c", script], env=environment)
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[1:]), int(kilobytes) / 1024


def milliseconds(predict: Callable[[Any], Any], rows: list[Any]) -> float:
    times = []
    for row in rows:
        start = time.perf_counter()
        predict(row)
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1000


def compare(family: str, X: Any, y: np.ndarray, folder: Path, repeats: int) -> Iterator[Row]:
    import lightgbm
    import onnxruntime

    ours = getattr(tabdet, f"{family}Regressor")(verbose=0).fit(X, y)
    peer = lightgbm.LGBMRegressor(verbose=-1).fit(X, y)
    ours.save(folder / "model.tabdet")
    ours.to_onnx(folder / "model.onnx")
    peer.booster_.save_model(folder / "model.txt")
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    frames = [X[at : at + 1] for at in range(_SINGLE_ROWS)]
    feeds = [{name: np.asarray(row[name]) for name in row} for row in frames]
    ways = {
        "LightGBM": ("model.txt", peer.predict, frames),
        "tabdet": ("model.tabdet", ours.predict, frames),
        "ONNX Runtime": ("model.onnx", lambda feed: session.run(None, feed), feeds),
    }
    turns = [[milliseconds(*way[1:]) for way in ways.values()] for _ in range(repeats)]
    for (name, (file, *_)), one_row in zip(ways.items(), np.median(turns, 0), strict=True):
        seconds, megabytes = cold_start(folder / file, repeats)
        yield {
            "served by": name,
            "file, MB": (folder / file).stat().st_size / 2**20,
            "cold start, s": seconds,
            "memory, MB": round(megabytes),
            "one row, ms": float(one_row),
            "over LightGBM's": float(one_row / np.median(turns, 0)[0]),
        }


def from_files(options: Any) -> Iterator[Row]:
    for family, n_rows, n_numbers, n_categories in _JOBS:
        X, y = table(max(2000, int(n_rows * options.scale)), n_numbers, n_categories)
        work = f"{family}, {len(X):,} x {X.shape[1]}" + ", half categories" * bool(n_categories)
        with tempfile.TemporaryDirectory() as folder:
            for row in compare(family, X, y, Path(folder), options.repeats):
                yield {"model": work} | row
