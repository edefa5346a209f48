"""Early stopping, warm starts and pretraining."""

import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.metrics import log_loss
from sklearn.model_selection import TimeSeriesSplit

import tabdet
from tests import cases

both_families = pytest.mark.parametrize(
    ("name", "limit"), [("boost-regressor", "n_estimators"), ("tabnet-regressor", "max_epochs")]
)


@both_families
def test_early_stopping_returns_to_the_best_state_on_the_last_set(name, limit):
    model, X, y, _ = cases.case(name, n_members=1, patience=3, learning_rate=0.2, **{limit: 300})
    noisy = y + cases.pseudo_random(len(y), 1, seed=5)[:, 0] * 3
    sets = {"seen": (X[:200], noisy[:200]), "unseen": (X[200:], y[200:])}
    model.fit(X[:200], noisy[:200], eval_set=sets)
    losses = model.history_["unseen_loss"]
    assert len(losses) - 3 == np.argmin(losses) + 1 == model.n_iter_[0] < 200
    short = clone(model).set_params(validation_fraction=None, **{limit: model.n_iter_[0]})
    assert short.fit(X[:200], noisy[:200]).fingerprint_ == model.fingerprint_


@both_families
def test_inner_cv_keeps_the_future_out_of_training(name, limit):
    model = cases.case(name, n_members="auto", inner_cv=TimeSeriesSplit(3), patience=None)[0]
    time = np.arange(400.0)[:, None]
    model.set_params(**{limit: 30}).fit(time, np.where(time[:, 0] < 300, 0.0, 1.0))
    assert model.settings_["n_members"] == 1 and abs(model.predict([[399]])[0]) < 0.1


@both_families
def test_every_auto_is_resolved_and_reproduces_the_model(name, limit):
    model, X, y, _ = cases.case(name, n_members="auto")
    used = model.fit(X, y).settings_
    assert "auto" not in used.values() and model.n_members == "auto"
    assert clone(model).set_params(**used).fit(X, y).fingerprint_ == model.fingerprint_


@pytest.mark.parametrize("name", ["boost-regressor", "boost-multiclass"])
def test_warm_started_boosting_equals_one_run(name):
    whole = cases.fit(name, n_estimators=13, patience=None)
    model, X, y, weight = cases.case(name, patience=None, warm_start=True)
    model.fit(X, y, sample_weight=weight).set_params(n_estimators=13).fit(
        X, y, sample_weight=weight
    )
    assert model.fingerprint_ == whole.fingerprint_
    with pytest.raises(ValueError, match="Raise n_estimators"):
        model.fit(X, y)


@pytest.mark.parametrize("name", ["boost-binary", "tabnet-fine-tuned"])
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
