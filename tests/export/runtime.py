"""Feeds data frames to an exported model as the manual says, and compares it with the model."""

import json
import warnings

import numpy as np
import onnxruntime
import pandas as pd

LEVELS = list(onnxruntime.GraphOptimizationLevel.__members__.values())
STANDARD = {"", "ai.onnx.ml"}
EXTREMES = [0.0, -0.0, 5e-324, -1e-300, 1e15, -1e18, 1e300, -1.7e308, 1.7e308]
ODD_TEXTS = [
    "new",
    " ",
    "?!",
    "a",
    "\u0301",
    "x\0y",
    "Ünï\n ΟΔΟΣ 配送\U0001f44d\U0010ffff",
    "ab " * 1500,
]


def session_of(path, level=LEVELS[-1], n_threads=1):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level, options.intra_op_num_threads = level, n_threads
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(path, options)


def schema_of(session):
    return json.loads(session.get_modelmeta().custom_metadata_map["schema"])


def feed_of(session, X):
    if isinstance(X, np.ndarray) and X.dtype != object:
        return {"X": X.astype(float)}
    X = X if isinstance(X, pd.DataFrame) else pd.DataFrame(X).add_prefix("x")
    return {own["input"]: _input(X[own["name"]], own) for own in schema_of(session)["columns"]}


def _input(cells, column):
    if column["kind"] == "category":
        return np.array([column["missing"] if pd.isna(c) else _text(c) for c in cells], object)
    if column["kind"] == "datetime":
        cells = pd.to_datetime(cells, utc=True, format="ISO8601") - pd.Timestamp(0, tz="UTC")
    if column["kind"] != "number":
        cells = cells.dt.total_seconds()
    return cells.to_numpy(float, na_value=np.nan)


def _text(cell):
    return cell if isinstance(cell, str) else str(int(cell) if cell == int(cell) else cell)


def answers_of(model, X, coverage=0.9, times=None, **extras):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        found = {"prediction": model.predict(X, **extras)}
        if hasattr(model, "predict_proba"):
            return found | {"probabilities": model.predict_proba(X, **extras)}
        if times is not None:
            found["survival"] = model.predict_survival(X, times, **extras)
        if model._fitted.uncertainty is not None:
            found["std"] = model.predict(X, return_std=True, **extras)[1]
            found["interval"] = model.predict_interval(X, coverage, **extras)
        return found


def assert_same(found, expected, rows=slice(None)):
    assert len(found) == len(expected)
    for own, (name, wanted) in zip(found, expected.items(), strict=True):
        pairs = zip(own, wanted, strict=True) if isinstance(wanted, list) else [(own, wanted)]
        for a, b in pairs:
            assert np.array_equal(a, b[rows], equal_nan=b.dtype.kind == "f"), name


def assert_runs_alike(model, path, X, settings=((LEVELS[-1], 1),), n_single=4, **extras):
    """In bulk, and some rows one by one. Returns the last session."""
    times = schema_of(session_of(path))["times"] if hasattr(model, "predict_survival") else None
    expected = answers_of(model, X, times=times, **extras)
    n_rows = len(expected["prediction"])
    for level, n_threads in settings:
        session = session_of(path, level, n_threads)
        feed = feed_of(session, X) | {k: v for k, v in extras.items() if k == "offset"}
        assert [output.name for output in session.get_outputs()] == list(expected)
        assert_same(session.run(None, feed), expected)
        for at in np.linspace(0, n_rows - 1, n_single).astype(int):
            row = slice(at, at + 1)
            assert_same(session.run(None, {k: v[row] for k, v in feed.items()}), expected, row)
    return session


def with_odd_rows(X, session, n_rows=60, plain=()):
    """X, and copies of its rows with some missing, unseen and extreme values."""
    random = np.random.default_rng(0)
    odd, dates = X.sample(n_rows, replace=True, random_state=0), ["1700-02-28", "2200-12-31"]
    odd = odd.astype(object).reset_index(drop=True)
    kinds = {own["name"]: own["kind"] for own in schema_of(session)["columns"]}
    choices = {
        "number": EXTREMES,
        "category": ODD_TEXTS,
        "datetime": list(map(pd.Timestamp, dates)),
    }
    for name in [name for name in X if name not in plain]:
        own = np.array([*choices.get(kinds[name], []), None, None], object)
        rows = np.flatnonzero(random.random(n_rows) < 0.4)
        odd.loc[rows, name] = pd.Series(random.choice(own, len(rows)), rows, object)
    return pd.concat([X.astype(object), odd], ignore_index=True)
