"""Of two labels that are words, the positive one sorts last, whichever the user had in mind."""

import numpy as np
import pytest
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

import tabdet
from tests import cases

RNG = np.random.default_rng(0)
X = RNG.normal(size=(300, 2))
IS_RARE = X[:, 0] + RNG.normal(size=300) > 1
WARNING = "The positive class for {} is 'ok', .* If you mean 'fraud'"


def fit(labels, **settings):
    model = cases.quick("Boost", "Classifier", n_estimators=5, **settings)
    return model.fit(X, np.where(IS_RARE, *labels))


@pytest.mark.parametrize(
    ("settings", "user"),
    [
        ({"stopping_metric": "f1"}, "'f1'"),
        ({"metrics": ["auc", "average_precision"]}, "'average_precision'"),
        ({"metrics": [metrics.recall_score]}, "'recall_score'"),
        ({"monotonic_cst": [1, 0]}, "monotonic_cst"),
    ],
)
def test_a_fit_warns_if_the_positive_class_is_the_common_one(settings, user):
    with pytest.warns(UserWarning, match=WARNING.format(user)):
        fit(("fraud", "ok"), **settings)


@pytest.mark.parametrize("labels", [("spam", "ham"), ("no", "Yes"), (0, 1), (False, True)])
def test_no_warning_if_the_labels_say_which(labels, no_warnings):
    assert "f1" in fit(labels, metrics=["f1"], monotonic_cst=[1, 0]).validation_scores_


def test_no_warning_if_no_score_takes_a_side(no_warnings):
    named = metrics.make_scorer(metrics.f1_score, pos_label="fraud")
    chosen = ["auc", "brier", "neg_brier_score", "f1_macro", "balanced_accuracy", named]
    assert "f1_macro" in fit(("fraud", "ok"), metrics=chosen).validation_scores_


@pytest.mark.parametrize("labels", [("spam", "ham"), (3, 2)])
def test_cross_validation_scores_the_second_class(labels, no_warnings):
    scoring = ["f1", "precision", "recall", "jaccard", "average_precision", "neg_brier_score"]
    found = tabdet.cross_validate(
        LogisticRegression(), X, np.where(IS_RARE, *labels), cv=2, scoring=scoring
    )
    for fold, (train, test) in enumerate(found.splits):
        model = LogisticRegression().fit(X[train], IS_RARE[train])
        for name in scoring:
            expected = metrics.get_scorer(name)(model, X[test], IS_RARE[test])
            assert found.scores[name][fold] == pytest.approx(expected), name


def test_the_labels_one_and_two_have_no_clear_positive_class():
    """tabdet's own f1 scores the second, and scikit-learn's the first."""
    with pytest.warns(UserWarning, match="labels 1 and 2, the positive class for 'f1' is unclear"):
        fit((2, 1), metrics=["f1"])
    with pytest.warns(UserWarning, match="positive class for 'recall' is unclear"):
        tabdet.cross_validate(LogisticRegression(), X, IS_RARE + 1, cv=2, scoring="recall")


def test_cross_validation_warns_too():
    with pytest.warns(UserWarning, match=WARNING.format("'f1'")):
        tabdet.cross_validate(
            LogisticRegression(), X, np.where(IS_RARE, "fraud", "ok"), cv=2, scoring="f1"
        )
