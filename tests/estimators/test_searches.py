"""`cross_validate` of a search around a model that is neither a classifier nor a regressor."""

import numpy as np
import pytest
from sklearn import config_context
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import tabdet
from tests import cases

X = cases.pseudo_random(120, 3)
QUICK = {"n_estimators": 3, "n_members": 1, "validation_fraction": None, "verbose": 0}


@pytest.mark.parametrize("in_pipeline", [False, True])
def test_a_search_around_a_survival_model(in_pipeline):
    y = np.column_stack([X[:, 0] - X[:, 0].min() + 1, np.arange(120) % 4 > 0])
    model, grid = tabdet.BoostSurvival(**QUICK), {"max_depth": [1, 2]}
    if in_pipeline:
        model, grid = make_pipeline(StandardScaler(), model), {"boostsurvival__max_depth": [1, 2]}
    search = GridSearchCV(model, grid, cv=2, scoring=lambda *_: 0.0)
    result = tabdet.cross_validate(search, X, y, cv=2)
    best, test = result.models[0].best_estimator_, result.splits[0][1]
    assert result.scores["concordance"][0] == best.score(X[test], y[test]) > 0.7
    assert np.array_equal(result.oof_predictions[test], best.predict(X[test]))


@pytest.mark.parametrize("n_jobs", [None, 2])
def test_a_search_around_a_ranker(n_jobs):
    y, query = np.digitize(X[:, 0], np.quantile(X[:, 0], [0.5, 0.8])), np.arange(120) // 10
    search = GridSearchCV(tabdet.BoostRanker(**QUICK), {"max_depth": [1, 2]}, cv=GroupKFold(2))
    with config_context(enable_metadata_routing=True):
        result = tabdet.cross_validate(search, X, y, groups=query, cv=2, n_jobs=n_jobs)
    best, test = result.models[0].best_estimator_, result.splits[0][1]
    assert result.scores["ndcg"][0] == best.score(X[test], y[test], groups=query[test]) > 0.7
