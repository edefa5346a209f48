"""Other libraries' estimators in `cross_validate`, with scikit-learn's own functions as oracle."""

import numpy as np
import pytest
from sklearn import model_selection
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.cluster import KMeans
from sklearn.compose import TransformedTargetRegressor
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.ensemble import VotingRegressor
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.metrics import r2_score
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV, GroupKFold, KFold
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import tabdet
from tests import cases

X = cases.pseudo_random(120, 3)
Y = X[:, 0] + cases.pseudo_random(120, 1, seed=1)[:, 0] / 2
LABELS, TWO = cases.labels(Y + 0.8, 3), cases.labels(Y + 0.8, 2)
WEIGHT = np.arange(120) % 4 * 1.0


class Swallows(RegressorMixin, BaseEstimator):
    def fit(self, X, y, **anything):
        return self

    def predict(self, X):
        return np.zeros(len(X))


def as_lists(splits):
    return [[part.tolist() for part in split] for split in splits]


def agrees_with_scikit_learn(estimator, X, y, **arguments):
    result = tabdet.cross_validate(estimator, X, y, cv=3, **arguments)
    scoring, cv = list(result.scores), result.splits
    expected = model_selection.cross_validate(estimator, X, y, cv=cv, scoring=scoring)
    for name, scores in result.scores.items():
        np.testing.assert_allclose(scores, expected[f"test_{name}"])
    labels = model_selection.cross_val_predict(estimator, X, y, cv=cv)
    assert np.array_equal(result.oof_predictions, labels)
    if hasattr(estimator, "predict_proba"):
        chances = model_selection.cross_val_predict(estimator, X, y, cv=cv, method="predict_proba")
        assert np.array_equal(result.oof_probabilities, chances)
    return result


@pytest.mark.parametrize(
    ("estimator", "y"),
    [
        (make_pipeline(StandardScaler(), Ridge()), Y),
        (KNeighborsRegressor(), np.c_[Y, -Y]),
        (DummyClassifier(strategy="uniform", random_state=0), LABELS),
        (make_pipeline(StandardScaler(), LogisticRegression()), LABELS),
        (FixedThresholdClassifier(LogisticRegression(), threshold=0.8), TWO),
    ],
)
def test_scores_and_predictions(estimator, y):
    agrees_with_scikit_learn(estimator, X, y, n_jobs=2)


def test_lightgbm():
    lightgbm = pytest.importorskip("lightgbm")
    model = lightgbm.LGBMClassifier(n_estimators=3, min_child_samples=5, n_jobs=1, verbose=-1)
    agrees_with_scikit_learn(model, X, LABELS)


def test_a_pipeline_of_documents():
    texts = [f"{label} word{at}" for at, label in enumerate(LABELS)]
    agrees_with_scikit_learn(make_pipeline(CountVectorizer(), LogisticRegression()), texts, LABELS)


def test_a_classifier_without_probabilities():
    assert list(agrees_with_scikit_learn(RidgeClassifier(), X, LABELS).scores) == ["accuracy"]
    result = agrees_with_scikit_learn(RidgeClassifier(), X, TWO, scoring="roc_auc")
    votes = sum(model.predict(X) == "mid" for model in result.models)
    assert np.array_equal(result.predict(X) == "mid", votes >= 2)
    assert result.oof_probabilities is None
    with pytest.raises(AttributeError, match="RidgeClassifier"):
        result.predict_proba(X)


@pytest.mark.parametrize("estimator", [RidgeClassifier(), LogisticRegression()])
def test_a_class_that_a_fold_lacks(estimator):
    y = np.where(np.arange(120) == 0, "few", TWO)
    result = tabdet.cross_validate(estimator, X, y, cv=KFold(2))
    assert np.array_equal(result.oof_predictions[:60], result.models[0].predict(X[:60]))
    assert result.scores["accuracy"][0] == result.models[0].score(X[:60], y[:60])


@pytest.mark.parametrize(
    "estimator", [KNeighborsClassifier(), OneVsRestClassifier(LogisticRegression())]
)
def test_several_columns_of_labels(estimator):
    y = (X[:, :2] > 0).astype(int)
    result = tabdet.cross_validate(estimator, X, y, cv=2)
    labels = model_selection.cross_val_predict(estimator, X, y, cv=result.splits)
    assert np.array_equal(result.oof_predictions, labels)
    assert np.array_equal(result.oof_probabilities[1].argmax(1), labels[:, 1])
    assert result.scores["accuracy"].mean() == pytest.approx((labels == y).mean())


@pytest.mark.parametrize(
    ("estimator", "keyword"),
    [
        (make_pipeline(StandardScaler(), Ridge()), "ridge__sample_weight"),
        (TransformedTargetRegressor(Ridge()), "sample_weight"),
        (VotingRegressor([("a", Ridge()), ("b", DummyRegressor())]), "sample_weight"),
        (GridSearchCV(Ridge(), {"alpha": [1]}, cv=2), "sample_weight"),
    ],
)
def test_weights_reach_the_fit_and_the_scores(estimator, keyword):
    result = tabdet.cross_validate(estimator, X, Y, cv=2, sample_weight=WEIGHT)
    train, test = result.splits[0]
    alone = clone(estimator).fit(X[train], Y[train], **{keyword: WEIGHT[train]}).predict(X[test])
    assert np.array_equal(result.oof_predictions[test], alone)
    assert result.scores["r2"][0] == r2_score(Y[test], alone, sample_weight=WEIGHT[test])


def test_groups_reach_a_search_that_needs_them():
    search = GridSearchCV(Ridge(), {"alpha": [1]}, cv=GroupKFold(2))
    result = tabdet.cross_validate(search, X, Y, cv=2, groups=np.arange(120) % 8)
    assert result.scores["r2"].min() > 0.5


@pytest.mark.parametrize(
    ("name", "baseline", "groups"),
    [
        ("boost-binary", DummyClassifier(random_state=1), None),
        ("boost-regressor", DummyRegressor(), np.arange(400) % 23),
    ],
)
def test_a_baseline_meets_the_same_folds(name, baseline, groups):
    model, X, y, weight = cases.case(name, n_estimators=1, n_members=1, random_state=5)
    arguments = {"cv": 2, "groups": groups, "sample_weight": weight, "random_state": 3}
    own, other = (tabdet.cross_validate(each, X, y, **arguments) for each in (model, baseline))
    assert as_lists(own.splits) == as_lists(other.splits)


def test_a_baseline_meets_the_same_folds_in_time():
    model, X, y, weight = cases.case("boost-forecast", n_estimators=1, n_members=1)
    own = tabdet.cross_validate(model, X, y, cv=2, sample_weight=weight)
    other = tabdet.cross_validate(DummyRegressor(), X, y, cv=own.splits, sample_weight=weight)
    assert as_lists(own.splits) == as_lists(other.splits)
    assert np.array_equal(np.isnan(own.oof_predictions), np.isnan(other.oof_predictions))


@pytest.mark.parametrize(
    ("estimator", "arguments", "message"),
    [
        (KNeighborsRegressor(), {"sample_weight": WEIGHT}, "sample_weight .* KNeighborsRegressor"),
        (Swallows(), {"sample_weight": WEIGHT}, "sample_weight .* Swallows"),
        (GridSearchCV(Swallows(), {}), {"sample_weight": WEIGHT}, "sample_weight .* GridSearchCV"),
        (make_pipeline(Ridge()), {"offset": Y}, "offset .* Ridge"),
        (Ridge(), {"scoring": "neg_crps"}, "neg_crps.* Ridge"),
        (RidgeClassifier(), {"y": TWO, "scoring": "neg_log_loss"}, "predict_proba"),
        (GridSearchCV(tabdet.BoostRegressor(time_column=0), {}), {}, "estimator__time_column"),
        (SVC(kernel="precomputed"), {"y": TWO}, "precomputed"),
        (KMeans(), {}, "classifier or regressor"),
        (Ridge, {}, "classifier or regressor"),
        ("ridge", {}, "classifier or regressor"),
    ],
)
def test_what_cannot_be_honoured_is_refused(estimator, arguments, message):
    with pytest.raises(ValueError, match=message):
        tabdet.cross_validate(estimator, **{"X": X, "y": Y} | arguments)
