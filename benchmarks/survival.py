"""Concordance and the integrated Brier score of default survival models, on held-out rows.

python benchmarks/survival.py TABLE.parquet ...

A table has the columns "time" and "event". Generated ones are added. scikit-survival computes the
scores, and fits the linear Cox model.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xgboost
from measuring import Row, show
from sklearn.impute import SimpleImputer
from sklearn.model_selection import RepeatedStratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sksurv import metrics
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.util import Surv

import tabdet

_ROUNDS = 100  # as in XGBoost's scikit-learn interface


def generated(kind: str, n_rows: int = 4000) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 10))
    risk = X[:, 0] * 0.8 + np.abs(X[:, 1]) + X[:, 2] * (X[:, 3] > 0)
    risk = X[:, :5].sum(1) * 0.4 if kind == "linear" else risk
    noise = rng.lognormal(size=n_rows) if kind == "log-normal" else rng.exponential(size=n_rows)
    time, end = noise * np.exp(-risk), rng.exponential(2, n_rows)
    if kind == "ten times":
        time, end = np.ceil(time * 3), np.ceil(end * 3).clip(max=10)
    return pd.DataFrame(X).add_prefix("x").assign(time=np.minimum(time, end), event=time <= end)


def xgboost_risks(objective: str, X: Any, y: np.ndarray, new: Any) -> np.ndarray:
    time = y["time"].clip(y["time"][y["time"] > 0].min() / 2)  # It cannot take a time of 0.
    if objective == "cox":
        data = xgboost.DMatrix(X, np.where(y["event"], time, -time))
    else:
        upper = np.where(y["event"], time, np.inf)
        data = xgboost.DMatrix(X, label_lower_bound=time, label_upper_bound=upper)
    model = xgboost.train({"objective": f"survival:{objective}"}, data, _ROUNDS)
    return model.predict(xgboost.DMatrix(new), output_margin=True) * (-1) ** (objective == "aft")


def scores(frame: pd.DataFrame, train: np.ndarray, test: np.ndarray) -> dict[str, float]:
    X, y = frame.drop(columns=["time", "event"]), Surv.from_arrays(frame["event"], frame["time"])
    numbers = pd.get_dummies(X, drop_first=True).to_numpy(float)
    ours = tabdet.BoostSurvival(verbose=0).fit(X.iloc[train], y[train])
    linear = make_pipeline(SimpleImputer(), StandardScaler(), CoxPHSurvivalAnalysis(0.01))
    linear.fit(numbers[train], y[train])
    risks = {"tabdet": ours.predict(X.iloc[test]), "linear Cox": linear.predict(numbers[test])}
    for objective in ("cox", "aft"):
        own = xgboost_risks(objective, numbers[train], y[train], numbers[test])
        risks[f"XGBoost {objective}"] = own
    truth = y["event"][test], y["time"][test]
    found = {n: metrics.concordance_index_censored(*truth, own)[0] for n, own in risks.items()}
    times = np.linspace(*np.quantile(y["time"][y["event"]], [0.05, 0.9]), 50)
    curves = {
        "tabdet": ours.predict_survival(X.iloc[test], times),
        "linear Cox": [each(times) for each in linear.predict_survival_function(numbers[test])],
    }
    # Its weights need some chance of being uncensored, so all rows end just after the last time.
    end = np.nextafter(times[-1], np.inf)
    cut = Surv.from_arrays(y["event"] & (y["time"] < end), y["time"].clip(max=end))
    for name, own in curves.items():
        found[f"Brier, {name}"] = metrics.integrated_brier_score(cut, cut[test], own, times)
    return found


def compare(tables: dict[str, pd.DataFrame]) -> Iterator[Row]:
    for label, frame in tables.items():
        splitter = RepeatedStratifiedKFold(n_splits=5, n_repeats=2, random_state=0)
        folds = splitter.split(frame, frame["event"])
        means = pd.DataFrame([scores(frame, *fold) for fold in folds]).mean()
        means["ratio"] = means["Brier, tabdet"] / means["Brier, linear Cox"]
        yield {"table": label} | {name: f"{mean:.4f}" for name, mean in means.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path, nargs="*")
    given = {path.stem: pd.read_parquet(path) for path in parser.parse_args().tables}
    kinds = "linear", "nonlinear", "log-normal", "ten times"
    show(compare(given | {kind: generated(kind) for kind in kinds}))
