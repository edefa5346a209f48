"""NDCG@10 of default rankers on held-out queries, and the time of a fit at equal settings.

python benchmarks/ranking.py [TABLE.parquet ...] [--only accuracy|speed]

A table has the columns "query" and "relevance". Generated ones are added.
"""

import argparse
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from accuracy import with_categories
from measuring import Row, measure, show
from sklearn.metrics import ndcg_score
from sklearn.model_selection import GroupKFold
from speed import OURS, in_turns

import tabdet
from tabdet.verify.models import UNTRIED

# Queries, their mean length, and columns.
FOR_ACCURACY = [(300, 20, 10), (2000, 30, 30), (300, 200, 30)]
FOR_SPEED = [(10_000, 10, 20), (5000, 100, 50), (300, 1000, 20)]
_TREES = {"n_estimators": 100, "learning_rate": 0.1}
EQUAL = {
    OURS: _TREES
    | UNTRIED
    | {"max_leaf_nodes": 31, "min_samples_leaf": 20, "subsample": 1.0, "max_features": 1.0}
    | {"n_members": 1, "validation_fraction": None, "n_crosses": 0},
    "LightGBM": _TREES | {"num_leaves": 31},
    "XGBoost": _TREES | {"max_leaves": 31, "max_depth": 0, "grow_policy": "lossguide"},
}


def generated(n_queries: int, length: int, n_columns: int, seed: int = 0) -> pd.DataFrame:
    """Five grades, the high ones rare. Queries differ in length, in level and in what counts."""
    rng = np.random.default_rng(seed)
    query = np.repeat(range(n_queries), rng.integers(length // 2, length * 3 // 2, n_queries))
    X = rng.normal(size=(len(query), n_columns)).astype(np.float32)
    X[:, 0], level = rng.normal(size=(2, n_queries))[:, query]
    worth = X[:, 1] * np.where(X[:, 0] > 0, 1.0, 0.2) + np.sin(2 * X[:, 2]) + X[:, 3] * X[:, 4] / 2
    worth += (X[:, 5] > 1) + X[:, 6:].sum(1) / n_columns**0.5 / 2
    worth += level * 0.7 + rng.normal(size=len(query))
    grades = np.searchsorted(np.quantile(worth, [0.5, 0.8, 0.93, 0.98]), worth)
    frame = pd.DataFrame(X).add_prefix("x").assign(query=query, relevance=grades)
    return frame.iloc[rng.permutation(len(frame))]


def inputs(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.drop(columns=["query", "relevance"])


def fit(name: str, frame: pd.DataFrame, **settings: Any) -> Any:
    """`frame` is sorted by query, as the peers need."""
    X, y, query = inputs(frame), frame["relevance"], frame["query"]
    if name == OURS:
        return tabdet.BoostRanker(verbose=0, **settings).fit(X, y, groups=query)
    if name == "XGBoost":
        import xgboost

        return xgboost.XGBRanker(enable_categorical=True, **settings).fit(X, y, qid=query)
    import lightgbm

    sizes = np.unique(query, return_counts=True)[1]
    return lightgbm.LGBMRanker(verbose=-1, **settings).fit(X, y, group=sizes)


def ndcg(model: Any, frame: pd.DataFrame) -> float:
    both = frame.assign(score=model.predict(inputs(frame)), gain=2.0 ** frame["relevance"] - 1)
    queries = [own for _, own in both.groupby("query") if own["gain"].any() and len(own) > 1]
    return np.mean([ndcg_score([own["gain"]], [own["score"]], k=10) for own in queries])


def for_peers(frame: pd.DataFrame) -> pd.DataFrame:
    frame = with_categories(frame).sort_values("query", kind="stable")
    return frame.rename(columns=lambda name: name.replace(" ", "_"))


def accuracy(tables: dict[str, pd.DataFrame]) -> Iterator[Row]:
    for label, table in tables.items():
        frame, runs = for_peers(table), {name: [] for name in EQUAL}
        folds = GroupKFold(5, shuffle=True, random_state=0).split(frame, groups=frame["query"])
        for train, test in folds:
            for name, own in runs.items():
                run = measure(fit, name, frame.iloc[train])
                own.append((ndcg(run.result, frame.iloc[test]), run.seconds))
        means = {name: np.mean(own, 0) for name, own in runs.items()}
        scores = {name: f"{score:.4f}" for name, (score, _) in means.items()}
        yield {"table": label} | scores | {f"{name}, s": own[1] for name, own in means.items()}


def speed(tables: dict[str, pd.DataFrame]) -> Iterator[Row]:
    """A speed-up is the peer's time over tabdet's."""
    for label, table in tables.items():
        frame = for_peers(table)
        is_held_out = frame["query"] % 10 == 0
        train, test = frame[~is_held_out], frame[is_held_out]
        runs = in_turns({name: partial(fit, name, train, **own) for name, own in EQUAL.items()}, 5)
        ours = runs[OURS].seconds
        ratios = {name: run.seconds / ours for name, run in runs.items() if name != OURS}
        scores = {f"NDCG, {name}": f"{ndcg(run.result, test):.4f}" for name, run in runs.items()}
        yield {"table": label, "our fit, s": ours} | ratios | scores


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path, nargs="*")
    parser.add_argument("--only", choices=["accuracy", "speed"])
    options = parser.parse_args()
    given = {path.stem: pd.read_parquet(path) for path in options.tables}
    for name in EQUAL:  # Compile kernels and load libraries.
        fit(name, for_peers(generated(100, 20, 10)))
    for section, shapes in ((accuracy, FOR_ACCURACY), (speed, FOR_SPEED)):
        if options.only in (None, section.__name__):
            made = {"{:,} x {} x {}".format(*shape): generated(*shape) for shape in shapes}
            show(section(given | made))
