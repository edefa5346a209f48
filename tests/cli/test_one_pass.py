"""`predict` and `test` run the model once, and give what the estimator's methods give."""

import io
import re

import numpy as np
import pandas as pd
import pytest

from tabdet.trees.forest import Forest
from tests import cases


@pytest.fixture
def saved(frame, monkeypatch):
    """Saves a model of a column. Returns it, its X and y, and a list that grows with its runs."""

    def saved(kind, target):
        X, y, runs = frame[["size", "town"]], frame[target], []
        model = cases.quick("Boost", kind, n_estimators=5, validation_fraction=0.3).fit(X, y)
        model.save("m.tabdet")
        raw_scores = Forest._raw_scores

        def counted(forest, values):
            runs.extend([len(values)] * (forest.link == "identity"))  # not the spread's forest
            return raw_scores(forest, values)

        monkeypatch.setattr(Forest, "_raw_scores", counted)
        return model, X, y, runs

    return saved


def table(result):
    return pd.read_csv(io.StringIO(result.out), dtype=str)


def test_intervals(run, saved):
    model, X, _, runs = saved("Regressor", "visits")
    found = table(run("predict m.tabdet train.csv --coverage 0.8"))
    assert runs == [len(X)]
    np.testing.assert_array_equal(found["prediction"].map(float), model.predict(X))
    ends = found[["lower", "upper"]].map(float)
    np.testing.assert_array_equal(ends, model.predict_interval(X, 0.8))


def test_sets(run, saved):
    model, X, _, runs = saved("Classifier", "churn")
    found = table(run("predict m.tabdet train.csv --coverage 0.8"))
    assert runs == [len(X)]
    np.testing.assert_array_equal(found.filter(like="prob").map(float), model.predict_proba(X))
    np.testing.assert_array_equal(found.filter(like="in_set_") == "1", model.predict_set(X, 0.8))


def test_scores_with_rows_of_no_weight(run, saved, frame):
    model, X, y, runs = saved("Regressor", "visits")
    weight = np.arange(len(X)) % 3
    frame.assign(weight=weight).to_csv("weighted.csv", index=False)
    out = run("test m.tabdet weighted.csv --data.target visits --data.weight weight").out
    assert runs == [np.count_nonzero(weight)]
    lower, upper = model.predict_interval(X).T
    inside = np.average((lower <= y) & (y <= upper), weights=weight)
    found = [float(re.search(rf"{name} +(\S+)", out)[1]) for name in ("crps", "interval")]
    assert found == pytest.approx([model.crps(X, y, sample_weight=weight), inside], 1e-4)
