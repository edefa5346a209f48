import numpy as np
import polars as pl
import pytest
import torch
from lightning.pytorch import Callback
from sklearn.base import clone
from sklearn.metrics import accuracy_score, log_loss, mean_absolute_error
from sklearn.model_selection import (
    KFold,
    PredefinedSplit,
    RepeatedKFold,
    TimeSeriesSplit,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import tabdet
from tests import cases

every_family = pytest.mark.parametrize(
    "name", ["boost-multiclass", "tabnet-fine-tuned", "soft-features"]
)


def prints_of(result):
    return [model.fingerprint_ for model in result.models]


@every_family
@pytest.mark.slow
def test_each_fold_is_a_fresh_fit_on_its_own_rows(name):
    model, X, y, weight = cases.case(name, warm_start=True)
    weight, before = weight + 1, model.fit(X, y).fingerprint_
    result = tabdet.cross_validate(model, X, y, cv=3, sample_weight=weight)
    for fold, (train, test) in enumerate(result.splits):
        alone = cases.case(name)[0].fit(X.iloc[train], y[train], sample_weight=weight[train])
        assert result.models[fold].fingerprint_ == alone.fingerprint_
        labels, probabilities = alone.predict(X.iloc[test]), alone.predict_proba(X.iloc[test])
        assert np.array_equal(result.oof_predictions[test], labels)
        assert np.array_equal(result.oof_probabilities[test], probabilities)
        weighted = {"sample_weight": weight[test]}
        assert result.scores["accuracy"][fold] == accuracy_score(y[test], labels, **weighted)
        error = log_loss(y[test], probabilities, **weighted)
        assert result.scores["neg_log_loss"][fold] == pytest.approx(-error)
    assert model.fingerprint_ == before


@every_family
@pytest.mark.slow
def test_parallel_folds_and_containers_give_the_same_bits(name):
    model, X, y, _ = cases.case(name)
    serial = tabdet.cross_validate(model, X, y, cv=3)
    parallel = tabdet.cross_validate(model, pl.from_pandas(X), pl.Series(y), cv=3, n_jobs=3)
    assert prints_of(serial) == prints_of(parallel)
    mean = np.mean([each.predict_proba(X) for each in serial.models], 0)
    np.testing.assert_allclose(parallel.predict_proba(X), mean)
    assert np.array_equal(parallel.predict(X), serial.classes[mean.argmax(1)])


def test_a_fitted_pretrainer_serves_every_fold():
    model, X, y, _ = cases.case("tabnet-fine-tuned")
    before = model.pretrainer.fit(X).fingerprint_
    result = tabdet.cross_validate(model, X, y, cv=2)
    assert {each.pretrainer.fingerprint_ for each in [model, *result.models]} == {before}


def test_groups_reach_the_folds_and_their_early_stopping():
    model, X, y, _ = cases.case("boost-regressor")
    groups = np.array([f"shop {i % 23}" for i in range(len(X))])
    result = tabdet.cross_validate(model, X, y, cv=3, groups=groups)
    for fitted, (train, test) in zip(result.models, result.splits, strict=True):
        assert not set(groups[train]) & set(groups[test])
        alone = clone(model).fit(X.iloc[train], y[train], groups=groups[train])
        assert fitted.fingerprint_ == alone.fingerprint_


@pytest.mark.slow
def test_rows_of_weight_zero_are_absent():
    model, X, y, weight = cases.case("boost-regressor")
    kept = weight > 0
    result = tabdet.cross_validate(model, X, np.where(kept, y, np.nan), sample_weight=weight)
    without = tabdet.cross_validate(model, X[kept], y[kept], sample_weight=weight[kept])
    assert prints_of(result) == prints_of(without)
    assert np.array_equal(np.isnan(result.oof_predictions), ~kept)


def test_splitters_that_skip_or_repeat_rows():
    model, X, y, _ = cases.case("boost-binary")
    labels = tabdet.cross_validate(model, X, y, cv=TimeSeriesSplit(3)).oof_predictions
    assert set(labels[:100]) == {None} and set(labels[100:]) == {"low", "mid"}
    model, X, y, _ = cases.case("boost-regressor")
    result = tabdet.cross_validate(
        model, X, y, cv=RepeatedKFold(n_splits=2, n_repeats=2, random_state=0)
    )
    pairs = zip(result.models, result.splits, strict=True)
    own = [each.predict(X[:1])[0] for each, (_, test) in pairs if 0 in test]
    assert len(own) == 2 and result.oof_predictions[0] == np.mean(own)


def test_a_class_that_a_fold_lacks():
    model, X, y, _ = cases.case("boost-binary")
    y[0] = "few"
    result = tabdet.cross_validate(model, X, y, cv=KFold(2))
    assert (
        result.oof_probabilities.shape == (400, 3) and not result.oof_probabilities[:200, 0].any()
    )
    assert np.isfinite(result.scores["neg_log_loss"]).all()
    np.testing.assert_allclose(result.predict_proba(X).sum(1), 1)


def test_pipelines_scorers_and_the_printed_table():
    X = cases.pseudo_random(200, 2)
    pipeline = make_pipeline(StandardScaler(), tabdet.BoostRegressor(**cases.TREES))
    scoring = {"mae": "neg_mean_absolute_error", "rows": lambda model, X, y: len(y)}
    train, test = np.arange(150), np.arange(150, 200)
    result = tabdet.cross_validate(pipeline, X, X[:, 0], cv=[(train, test)], scoring=scoring)
    error = mean_absolute_error(X[test, 0], result.predict(X[test]))
    assert [line.split() for line in str(result).splitlines()[:3]] == [
        ["fold", "mae", "rows"],
        ["1", f"{-error:#.4g}", "50.00"],
        ["mean", f"{-error:#.4g}", "50.00"],
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"cv": "five"}, "cv must be"),
        ({"cv": []}, "cv must give"),
        ({"scoring": "goodness"}, "goodness"),
        ({"groups": [1]}, "groups"),
        ({"estimator": tabdet.TabNetPretrainer()}, "classifier or regressor"),
    ],
)
def test_mistakes_are_named(arguments, message):
    model, X, y, _ = cases.case("boost-regressor")
    with pytest.raises(ValueError, match=message):
        tabdet.cross_validate(**{"estimator": model, "X": X, "y": y} | arguments)


@pytest.mark.parametrize("labels", [np.array([1.0, 1.5]), np.array([3, 7], object)])
def test_labels_that_scikit_learn_cannot_score(labels):
    model, X, y, _ = cases.case("boost-binary")
    y = labels[(y == "mid").astype(int)]
    result = tabdet.cross_validate(
        model, X, y, cv=2, scoring=["accuracy", "roc_auc", "neg_log_loss"]
    )
    (_, test), fold = result.splits[0], result.models[0]
    accuracy = np.mean(result.oof_predictions[test] == y[test])
    assert result.scores["accuracy"][0] == fold.score(X.iloc[test], y[test]) == accuracy > 0.7


def test_predefined_splits_with_rows_of_weight_zero():
    model, X, y, weight = cases.case("boost-regressor", n_members="auto")
    splitter = PredefinedSplit(np.arange(len(X)) % 2)
    result = tabdet.cross_validate(model, X, y, cv=splitter, sample_weight=weight)
    assert np.array_equal(
        result.splits[1][1], np.flatnonzero((weight > 0) & (splitter.test_fold == 1))
    )
    assert len(model.set_params(inner_cv=splitter).fit(X, y, sample_weight=weight).n_iter_) <= 2


def test_offsets_and_distribution_scorers():
    model, X, y, _ = cases.case("boost-regressor")
    offset = np.arange(len(X)) * 100.0
    scoring = ["neg_crps", "log_likelihood", "neg_mean_absolute_error"]
    result = tabdet.cross_validate(model, X, y + offset, cv=2, offset=offset, scoring=scoring)
    (_, test), fold = result.splits[0], result.models[0]
    rows = X.iloc[test], (y + offset)[test]
    assert result.scores["neg_crps"][0] == -fold.crps(*rows, offset=offset[test]) > -0.5
    assert result.scores["log_likelihood"][0] == fold.log_likelihood(*rows, offset=offset[test])
    assert abs(result.predict(X, offset=offset) - y - offset).mean() < 0.5


def test_a_failing_fold_ends_the_others_before_it_is_raised():
    class FailsOnOddRows(Callback):
        def on_train_batch_end(self, trainer, *args):
            if len(trainer.datamodule.rows.y) % 2:
                raise RuntimeError("odd")

    model, X, y, _ = cases.case(
        "tabnet-regressor", max_epochs=10**9, patience=None, callbacks=FailsOnOddRows()
    )
    splits = [(np.arange(n), np.arange(300, 400)) for n in (200, 201)]
    for cv in (splits, splits[::-1]):
        with pytest.raises(RuntimeError, match="odd"):
            tabdet.cross_validate(model, X, y, cv=cv, n_jobs=2)
        assert not torch.are_deterministic_algorithms_enabled()
