"""A table with every kind of column, and small models of it that several tests share."""

from functools import cache

import numpy as np
import pandas as pd

import tabdet
from tests import cases
from tests.processes import ROOT

GRADES = ["poor", "fair", "good", "great"]


def saved(name):
    return tabdet.load(ROOT / "tests" / "saved" / f"{name}.tabdet")


def table(n_rows=900, seed=0):
    random = np.random.default_rng(seed)
    minutes = random.integers(0, 1200 * 1440, n_rows)
    ordered = pd.Series(pd.Timestamp("2021-01-01") + pd.to_timedelta(minutes, "min"))
    delay, wait = random.integers(0, 240, (2, n_rows))
    town, grade = random.integers(0, 5, n_rows), random.integers(0, 4, n_rows)
    shop = (random.random(n_rows) ** 3 * 60).astype(int) + 3 * seed  # Some are rare, or unseen.
    X = pd.DataFrame(
        {
            "exposure": random.normal(size=n_rows) / 10,
            "price": random.uniform(1, 900, n_rows),
            "weight": random.uniform(1, 3, n_rows),
            "town": np.array(["Ayr", "Bath", "$5_$", "Diss", "Ely"])[town],
            "shop": [f"shop {each}" for each in shop],
            "grade": pd.Categorical.from_codes(grade, GRADES, ordered=True),
            "ordered": ordered,
            "sent": ordered + pd.to_timedelta(delay, "h"),
            "wait": pd.to_timedelta(wait, "min"),
            "member": random.random(n_rows) < 0.5,
        }
    )
    y = X["price"] / X["weight"] / 150 + X["weight"] * 2 + town % 2 * 2 + shop % 2 * 3 + grade
    y += 3 * (ordered.dt.day_of_week > 4) + ordered.dt.month / 3 + ordered.dt.day / 8
    y += ordered.dt.hour / 6 + delay / 60 + wait / 60 + minutes / 400_000
    for name in ("price", "town", "grade", "sent", "wait"):
        is_gap = random.random(n_rows) < 0.06
        X[name], y = X[name].mask(is_gap), y + 5 * is_gap
    return X, y.to_numpy()


@cache
def model(kind):
    """The boosted one has two targets and no offset; the soft one has an offset_column."""
    X, y = table()
    settings = {"n_estimators": 12, "max_leaf_nodes": 16, "n_members": 2, "n_pairs": 6}
    settings |= {"n_crosses": 0, "text_features": None, "n_jobs": 1}
    if kind == "boost":
        return tabdet.BoostRegressor(**cases.TREES | settings).fit(X, np.c_[y, -100 * y])
    settings |= {"offset_column": "exposure", "patience": None, "n_members": 1}
    return tabdet.SoftForestRegressor(**cases.SOFT | settings).fit(X, y)
