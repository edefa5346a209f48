"""Early stopping, warm starts and pretraining."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit

import tabdet
from tests import cases

every_family = pytest.mark.parametrize(
    ("name", "limit"),
    [
        ("boost-regressor", "n_estimators"),
        ("tabnet-regressor", "max_epochs"),
        ("soft-regressor", "max_epochs"),
    ],
)


@pytest.mark.parametrize(
    ("name", "limit"), [("boost-regressor", "n_estimators"), ("tabnet-regressor", "max_epochs")]
)
def test_early_stopping_returns_to_the_best_state_on_the_last_set(name, limit):
    model, X, y, _ = cases.case(name, n_members=1, patience=3, **{limit: 300})
    model.set_params(learning_rate=0.03 if "tabnet" in name else 0.2)
    noisy = y + cases.pseudo_random(len(y), 1, seed=5)[:, 0] * 3
    sets = {"seen": (X[:200], noisy[:200]), "unseen": (X[200:], y[200:])}
    model.fit(X[:200], noisy[:200], eval_set=sets)
    losses = model.history_["unseen_loss"]
    assert len(losses) - 3 == np.argmin(losses) + 1 == model.n_iter_[0] < 200
    short = clone(model).set_params(validation_fraction=None, **{limit: model.n_iter_[0]})
    assert np.array_equal(short.fit(X[:200], noisy[:200]).predict(X), model.predict(X))


@every_family
@pytest.mark.slow
def test_inner_cv_keeps_the_future_out_of_training(name, limit):
    model = cases.case(name, n_members="auto", inner_cv=TimeSeriesSplit(3), patience=None)[0]
    time = np.arange(400.0)[:, None]
    model.set_params(**{limit: 60}).fit(time, np.where(time[:, 0] < 300, 0.0, 1.0))
    assert model.settings_["n_members"] == 1 and abs(model.predict([[399]])[0]) < 0.1


@every_family
@pytest.mark.slow
def test_every_auto_is_resolved_and_reproduces_the_model(name, limit):
    model, X, y, _ = cases.case(name, n_members="auto")
    used = model.fit(X, y).settings_
    assert "auto" not in used.values() and model.n_members == "auto"
    assert clone(model).set_params(**used).fit(X, y).fingerprint_ == model.fingerprint_


@pytest.mark.parametrize(
    "name", ["boost-regressor", "boost-features", "boost-quantile", "boost-own-loss"]
)
@pytest.mark.slow
def test_warm_started_boosting_equals_one_run(name):
    whole = cases.fit(name, n_estimators=13, patience=None)
    model, X, y, weight = cases.case(name, patience=None, warm_start=True)
    model.fit(X, y, sample_weight=weight).set_params(n_estimators=13).fit(
        X, y, sample_weight=weight
    )
    assert model.fingerprint_ == whole.fingerprint_
    with pytest.raises(ValueError, match="Raise n_estimators"):
        model.fit(X, y)


@pytest.mark.parametrize("name", ["boost-binary", "tabnet-fine-tuned", "soft-features"])
def test_warm_start_continues_with_the_first_fits_columns_and_classes(name):
    model, X, y, _ = cases.case(name, warm_start=True, validation_fraction=None)
    first = log_loss(y, model.fit(X, y).predict_proba(X))
    if "boost" in name:
        model.set_params(n_estimators=12)
    assert log_loss(y, model.fit(X.iloc[:, ::-1], y).predict_proba(X)) < first
    with pytest.raises(ValueError, match="classes that the training data did not"):
        model.fit(X, np.where(y == "low", "new", y))
    with pytest.raises(ValueError, match="n_members"):
        model.set_params(n_members=4).fit(X, y)


@pytest.mark.slow
def test_tabnet_attends_to_the_columns_that_matter():
    X = cases.pseudo_random(3000, 8)
    model = tabdet.TabNetRegressor(n_d=8, n_a=8, n_members=1, max_epochs=30, verbose=0)
    assert model.fit(X, X[:, 5] * X[:, 2]).score(X, X[:, 5] * X[:, 2]) > 0.97
    assert set(np.argsort(model.feature_importances_)[-2:]) == {2, 5}
    np.testing.assert_allclose(model.explain(X).sum(1), 1)
    np.testing.assert_allclose(model.explain(X).mean(0), model.feature_importances_)


def test_native_arithmetic_trains_nearly_the_same_model():
    exact, native = (cases.fit("tabnet-fine-tuned", arithmetic=a) for a in ("exact", "native"))
    X = cases.table()[0]
    assert exact.fingerprint_ != native.fingerprint_
    np.testing.assert_allclose(exact.predict_proba(X), native.predict_proba(X), atol=0.01)


@pytest.mark.slow
def test_pretraining_helps_when_labels_are_few():
    X, y = load_digits(return_X_y=True)
    shared = {"n_d": 32, "n_a": 8, "numeric_embedding": None, "n_members": 1, "verbose": 0}
    pretrainer = tabdet.TabNetPretrainer(max_epochs=60, **shared).fit(X)
    assert pretrainer.history_["valid_loss"][-1] < 0.6 * pretrainer.history_["valid_loss"][0]

    def error(pretrainer):
        model = tabdet.TabNetClassifier(pretrainer=pretrainer, max_epochs=100, **shared)
        return log_loss(y[100:], model.fit(X[:100], y[:100]).predict_proba(X[100:]))

    assert error(pretrainer) < error(None)


def test_a_fitted_pretrainer_is_reused_unchanged_and_survives_clone():
    X, y, _ = cases.table()
    pretrainer = tabdet.TabNetPretrainer(**cases.NETWORK).fit(X)
    before = pretrainer.fingerprint_
    model = tabdet.TabNetRegressor(
        pretrainer=pretrainer, max_epochs=1, learning_rate=1e-9, verbose=0
    )
    twin = clone(model)
    assert twin.pretrainer is not pretrainer and twin.pretrainer.fingerprint_ == before
    assert model.fit(X, y).fingerprint_ == twin.fit(X.iloc[:, ::-1], y).fingerprint_
    assert pretrainer.fingerprint_ == before and model.settings_["n_d"] == 5
    encoder = slice(model.module_._program.layers["head"].start)
    torch.testing.assert_close(
        model.module_.weights[2][encoder], pretrainer.module_.weights[0][encoder]
    )
    with pytest.raises(ValueError, match="n_d is 9"):
        twin.set_params(n_d=9).fit(X, y)
    with pytest.raises(ValueError, match="not fitted on: 'extra'"):
        model.fit(X.assign(extra=1), y)


def test_an_unfitted_pretrainer_stays_unfitted():
    assert not hasattr(cases.fit("tabnet-fine-tuned").pretrainer, "module_")


@pytest.mark.parametrize("name", ["boost-regressor", "tabnet-regressor", "soft-regressor"])
def test_a_warm_start_that_only_harms_keeps_what_it_had(name):
    model, X, y, _ = cases.case(name, warm_start=True)
    before = model.fit(X, y).predict(X)
    model.set_params(learning_rate=30.0, **({"n_estimators": 9} if "boost" in name else {}))
    assert np.array_equal(model.fit(X, y).predict(X), before)


def test_a_warm_start_refuses_settings_that_it_cannot_honour():
    for change in (
        {"max_bins": 4},
        {"categorical_features": ["ratio"]},
        {"loss": "gamma"},
        {"monotonic_cst": {"size": 1}},
    ):
        model, X, y, _ = cases.case("boost-regressor", warm_start=True)
        with pytest.raises(ValueError, match=next(iter(change))):
            model.fit(X, y + 9).set_params(n_estimators=9, **change).fit(X, y + 9)


def test_a_frame_gives_its_names_to_a_pretrainer_that_had_none():
    X = pd.DataFrame(cases.pseudo_random(200, 3), columns=list("abc"))
    pretrainer = tabdet.TabNetPretrainer(**cases.NETWORK).fit(X.to_numpy())
    model = tabdet.TabNetRegressor(pretrainer=pretrainer, **cases.NETWORK).fit(X, X["a"])
    assert np.array_equal(model.predict(X[list("cba")]), model.predict(X))


def test_searches_keep_a_fitted_pretrainer_and_warn_if_they_would_tune_it():
    model, X, y, _ = cases.case("tabnet-fine-tuned")
    pretrainer = tabdet.TabNetPretrainer(warm_start=True, **cases.NETWORK).fit(X[:200])
    best = GridSearchCV(model, {"pretrainer": [pretrainer]}, cv=2).fit(X, y).best_estimator_
    assert best.pretrainer.fingerprint_ == pretrainer.fingerprint_
    assert clone(pretrainer).fit(X[:200]).fingerprint_ == pretrainer.fingerprint_
    with pytest.warns(UserWarning, match="pretraining_ratio"):
        best.set_params(pretrainer__pretraining_ratio=0.5).fit(X, y)


def test_an_unfitted_pretrainer_waits_for_all_checks_and_follows_the_estimator():
    model, X, y, _ = cases.case("tabnet-fine-tuned", validation_fraction=None)
    assert model.fit(X, y, groups=np.zeros(len(X))).n_iter_.tolist() == [2, 2]
    model.pretrainer.max_epochs = 10**9
    with pytest.raises(ValueError, match="eval_set"):
        model.fit(X, y, eval_set=[[X[["size"]], y]])


def test_a_warm_start_on_a_small_new_batch_keeps_what_statistics_knew():
    rng = np.random.default_rng(0)
    level, effect = rng.integers(100, size=(7000, 1)), rng.normal(size=100) * 3
    y = effect[level[:, 0]] + rng.normal(size=7000) * 0.3
    model = tabdet.BoostRegressor(
        **cases.TREES | {"n_estimators": 20},
        categorical_features=[0],
        validation_fraction=None,
        warm_start=True,
    )
    model.fit(level[:5000], y[:5000]).set_params(n_estimators=30).fit(
        level[5000:5500], y[5000:5500]
    )
    assert model.score(level[5500:], y[5500:]) > 0.97


def test_a_warm_start_does_not_validate_on_trained_rows():
    model, X, y, _ = cases.case("boost-regressor", warm_start=True, validation_fraction=None)
    model.fit(X, y).set_params(n_estimators=9, validation_fraction="auto")
    with pytest.raises(ValueError, match="rows that the last fit trained on"):
        model.fit(X[::-1], y[::-1])
    with pytest.warns(UserWarning, match="unless all are new"):
        model.fit(X[1:], y[1:])


@pytest.mark.parametrize("argument", ["y", "groups", "sample_weight", "offset"])
def test_a_name_in_the_place_of_a_column(argument):
    table = pd.DataFrame({"a": range(30), "b": range(30)})
    with pytest.raises(ValueError, match=rf"{argument} must have a value .* table\['b'\]"):
        tabdet.BoostRegressor().fit(table, **{"y": table["a"], argument: "b"})


def test_a_series_in_the_place_of_a_row():
    table = pd.DataFrame({"a": range(30), "b": range(30)})
    model = cases.quick("Boost", n_estimators=2).fit(table, table["a"])
    with pytest.raises(ValueError, match=r"pass X.iloc\[\[i\]\]"):
        model.predict(table.iloc[0])
