"""Held-out error of default models on a folder of data sets, as ratios to default peers.

python benchmarks/accuracy.py FOLDER Boost [--sets NAME ...] [--peers lightgbm catboost]

FOLDER holds NAME.parquet files with a column "target", and catalog.json, which maps each name to
{"task": "regression" or anything else for classes, "scored": true}.
"""

import argparse
import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import tabdet

MOST_ROWS = 40_000
Fit = Callable[[str, pd.DataFrame, np.ndarray], Any]


def fit_lightgbm(kind: str, X: pd.DataFrame, y: np.ndarray) -> Any:
    import lightgbm

    return getattr(lightgbm, "LGBM" + kind)(verbose=-1).fit(X, y)


def fit_catboost(kind: str, X: pd.DataFrame, y: np.ndarray) -> Any:
    import catboost

    model = getattr(catboost, "CatBoost" + kind)(verbose=0, allow_writing_files=False)
    return model.fit(X, y, cat_features=list(X.select_dtypes("category")))


PEERS = {"lightgbm": fit_lightgbm, "catboost": fit_catboost}


def with_categories(frame: pd.DataFrame) -> pd.DataFrame:
    """Peers need text declared, and without gaps."""
    text = [name for name in frame.select_dtypes(exclude=["number", "bool"]) if name != "target"]
    return frame.assign(
        **{n: frame[n].astype(object).fillna("").astype(str).astype("category") for n in text}
    )


def load(folder: Path, name: str) -> tuple[str, pd.DataFrame]:
    task = json.loads((folder / "catalog.json").read_text())[name]["task"]
    kind = "Regressor" if task == "regression" else "Classifier"
    return kind, pd.read_parquet(folder / f"{name}.parquet")


def split(frame: pd.DataFrame, seed: int) -> tuple[Any, ...]:
    """Shuffled, 75/25: X and y to train on, then to test on."""
    shuffled = frame.iloc[np.random.RandomState(seed).permutation(len(frame))[:MOST_ROWS]]
    X, y, cut = shuffled.drop(columns="target"), shuffled["target"].to_numpy(), len(shuffled) // 4
    return X[cut:], y[cut:], X[:cut], y[:cut]


def error(model: Any, X: pd.DataFrame, y: np.ndarray) -> float:
    """Log loss, or RMSE."""
    if not hasattr(model, "predict_proba"):
        return np.sqrt(np.mean((model.predict(X) - y) ** 2))
    chance = model.predict_proba(X)[y[:, None] == model.classes_]
    unseen = np.zeros(len(y) - len(chance))
    return -np.log(np.append(chance, unseen).clip(1e-7)).mean()


def measure(fit: Fit, kind: str, frame: pd.DataFrame) -> pd.Series:
    """The mean over three splits of a small set, or one of a larger set."""
    runs = []
    for seed in range(3 if len(frame) < 5000 else 1):
        X_train, y_train, X, y = split(frame, seed)
        start = time.perf_counter()
        model = fit(kind, X_train, y_train)
        run = {"error": error(model, X, y), "seconds": time.perf_counter() - start}
        if hasattr(model, "crps"):
            low, high = model.predict_interval(X, 0.9).T
            run |= {"CRPS": model.crps(X, y), "covered": np.mean((low <= y) & (y <= high))}
        if hasattr(model, "predict_set"):
            run["covered"] = model.predict_set(X)[y[:, None] == model.classes_].sum() / len(y)
        runs.append(run)
    return pd.DataFrame(runs).mean()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("family", choices=["Boost", "TabNet", "SoftForest", "Blend"])
    parser.add_argument("--sets", nargs="+")
    parser.add_argument("--peers", nargs="*", choices=list(PEERS), default=["lightgbm"])
    arguments = parser.parse_args()
    catalog = json.loads((arguments.folder / "catalog.json").read_text())

    def fit_tabdet(kind: str, X: pd.DataFrame, y: np.ndarray) -> Any:
        return getattr(tabdet, arguments.family + kind)(verbose=0).fit(X, y)

    rows = {}
    for name in arguments.sets or [name for name in catalog if catalog[name]["scored"]]:
        kind, frame = load(arguments.folder, name)
        row = rows[name] = measure(fit_tabdet, kind, frame)
        for peer in arguments.peers:
            theirs = measure(PEERS[peer], kind, with_categories(frame))
            for measured in ("error", "seconds"):
                row[f"{measured} / {peer}"] = row[measured] / theirs[measured]
    print(pd.DataFrame(rows).T.to_string(float_format="{:.4g}".format, na_rep=""))


if __name__ == "__main__":
    main()
