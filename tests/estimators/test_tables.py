"""What a table may hold, end to end in every family."""

import numpy as np
import pandas as pd
import pytest

import tabdet
from tests import cases

SMALL = {
    "Boost": cases.TREES | {"n_estimators": 30},
    "TabNet": cases.NETWORK | {"max_epochs": 30, "learning_rate": 0.03},
    "SoftForest": cases.SOFT | {"n_estimators": 30},
}


@pytest.fixture(params=SMALL)
def make(request):
    def make(kind, **settings):
        settings = SMALL[request.param] | {"n_members": 1} | settings
        return getattr(tabdet, request.param + kind)(**settings)

    return make


@pytest.mark.slow
def test_text_dates_and_booleans_are_learnt_from(make):
    X, _, _ = cases.table(1000)
    y = (
        1.0 * X["town"].isin(["Ayr", "Ely"])
        + X["flag"]
        + (X["day"] > "2024-01-01")
        + X["size"].isna()
    )
    assert make("Regressor").fit(X[:800], y[:800]).score(X[800:], y[800:]) > 0.9


def test_unseen_categories_take_the_route_of_missing_ones(make):
    X, y, _ = cases.table()
    model = make("Regressor").fit(X.dropna(), y[X.notna().all(axis=1)])
    unseen = model.predict(X.assign(town="Zennor", ratio=np.nan))
    assert np.isfinite(unseen).all()
    assert np.array_equal(unseen, model.predict(X.assign(town=None, ratio=None)))


@pytest.mark.parametrize(("size", "offset"), [(1e-200, 0), (1e200, 0), (1, 1e9)])
@pytest.mark.slow
def test_any_magnitude_is_as_accurate_as_scale_one(make, size, offset):
    X = cases.pseudo_random(1000, 3)
    y = X[:, 0] + X[:, 1] ** 2

    def error(size, offset):
        model = make("Regressor", n_members=3)  # Other values have other keys, so runs vary.
        model.fit(X[:800] * size + offset, y[:800] * size + offset)
        return np.std((model.predict(X[800:] * size + offset) - offset) / size - y[800:])

    assert error(size, offset) < 1.5 * error(1, 0) < 0.2


def test_columns_are_matched_by_name(make):
    X, y, _ = cases.table()
    X.columns = [3, "a b", "[x]", "größe", ""]
    model = make("Regressor").fit(X, y)
    assert np.array_equal(model.predict(X.iloc[:, ::-1].assign(extra="x")), model.predict(X))
    with pytest.raises(ValueError, match="größe"):
        model.predict(X.drop(columns="größe"))


@pytest.mark.parametrize("labels", [["no", "yes", "é"], [-5, 70, 0], [False, True, True]])
@pytest.mark.slow
def test_any_labels_and_a_class_of_one_row(make, labels):
    X = cases.pseudo_random(300, 2)
    y = np.array(labels)[np.append((X[1:, 0] > 0).astype(int), 2)[np.r_[-1, :299]]]
    model = make("Classifier").fit(X, y)
    assert model.classes_.tolist() == sorted(set(labels))
    assert model.predict(X).dtype == y.dtype and model.score(X, y) > 0.95
    np.testing.assert_allclose(model.predict_proba(X).sum(1), 1)


@pytest.mark.slow
def test_rows_of_weight_zero_are_absent(make):
    X, y, weight = cases.table()
    labels, kept = cases.labels(y, 2).astype(object), weight > 0
    X.loc[~kept, ["town", "ratio"]], labels[~kept] = ("Atlantis", np.inf), "never"
    with_rows = make("Classifier").fit(X, labels, sample_weight=weight)
    without = make("Classifier").fit(X[kept], labels[kept], sample_weight=weight[kept])
    assert with_rows.fingerprint_ == without.fingerprint_


def test_weights_enter_the_loss(make):
    y = np.arange(400) % 2
    model = make("Regressor", validation_fraction=None)
    model.fit(cases.pseudo_random(400, 1).round(), y, sample_weight=(1 + 8 * y) * 1e-30)
    assert model.predict([[0]]) == pytest.approx(0.9, abs=0.05)


@pytest.mark.parametrize("n_rows", [1, 2, 5, 31])
@pytest.mark.slow
def test_a_handful_of_rows(make, n_rows):
    X = pd.DataFrame({"x": np.arange(n_rows), "same": 1.0, "empty": np.nan, "word": "a"})
    y = np.arange(n_rows) >= n_rows / 2
    assert make("Classifier").fit(X, y).score(X, y) > 0.79


@pytest.mark.slow
def test_a_constant_target_is_predicted_exactly(make):
    X, _, weight = cases.table()
    model = make("Regressor").fit(X, np.full(len(X), 0.1), sample_weight=weight)
    assert set(model.predict(X)) == {0.1}
    assert set(make("Classifier").fit(X, ["only"] * len(X)).predict_proba(X).ravel()) == {1.0}


@pytest.mark.slow
def test_several_targets(make):
    X = cases.pseudo_random(500, 3)
    Y = np.stack([X[:, 0] * 1e6, X[:, 1] * 1e-6], 1)
    assert make("Regressor").fit(X, Y).score(X, Y) > 0.95


def test_suspect_text_is_warned_about(make):
    X = pd.DataFrame({"price": [*map(str, range(99)), "n/a?"]})
    with pytest.warns(UserWarning, match=r"price.*n/a\?"):
        make("Regressor").fit(X, np.arange(100))


def test_inputs_are_left_alone(make):
    X, y, weight = cases.pseudo_random(100, 2), np.arange(100.0), np.full(100, 3.0)
    for array in (X, y, weight):
        array.flags.writeable = False
    make("Regressor").fit(X, y, sample_weight=weight)
    copies = [X.copy(), y.copy(), weight.copy()]
    make("Regressor").fit(copies[0], copies[1], sample_weight=copies[2], eval_set=tuple(copies))
    assert all(map(np.array_equal, copies, (X, y, weight)))


def bad_fits():
    X, y, weight = cases.table(50)
    yield "ratio", {}, {"X": X.assign(ratio=np.inf)}
    yield "missing", {}, {"y": np.where(y > 1, np.nan, y)}
    yield "sample_weight", {}, {"sample_weight": -weight}
    yield "groups", {}, {"groups": [1, 2]}
    yield "eval_set 'valid'.*town", {}, {"eval_set": (X.drop(columns="town"), y)}
    yield "eval_set must be", {}, {"eval_set": X}
    yield "learning_rate must be", {"learning_rate": 0}, {}
    yield "n_members must be", {"n_members": 1.5}, {}
    yield "validation_fraction must be", {"validation_fraction": 1}, {}
    yield "random_state must be", {"random_state": np.random.RandomState(0)}, {}
    yield "inner_cv must be", {"inner_cv": 3}, {}
    yield "categorical_features", {"categorical_features": ["nope"]}, {}
    yield "n_jobs must be", {"n_jobs": 0}, {}
    yield "callbacks must be", {"callbacks": [print]}, {}
    yield "logger must be", {"logger": "csv"}, {}
    yield "device must be", {"device": "tpu"}, {}
    yield "no such GPU", {"device": "cuda:99"}, {}


@pytest.mark.parametrize(("message", "settings", "arguments"), list(bad_fits()))
def test_mistakes_are_named_before_training(make, message, settings, arguments):
    X, y, _ = cases.table(50)
    model = make("Regressor", **settings)
    with pytest.raises(ValueError, match=message):
        model.fit(**{"X": X, "y": y} | arguments)
    assert not hasattr(model, "fingerprint_")
