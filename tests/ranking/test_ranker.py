import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.metrics import ndcg_score
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold
from sklearn.pipeline import make_pipeline

import tabdet
from tabdet.learning import long_tables
from tests import cases


def lists(seed=0, n_queries=80, length=15):
    """Column 0 raises a whole query's grades, and column 1 orders its rows."""
    random = np.random.default_rng(seed)
    query = random.permutation(np.arange(n_queries * length) // length)
    X = random.normal(size=(len(query), 3))
    X[:, 0] = random.normal(size=n_queries)[query]
    return X, (X[:, 0] * 2 + X[:, 1] + 3).clip(0, 6).round(), query


X, Y, QUERY = lists()
NEW = lists(1)


def ranker(**settings):
    return cases.quick("Boost", "Ranker", **{"n_estimators": 30} | settings)


def mean_ndcg(scores, y, query, depth=10):
    masks = [query == each for each in set(query) if y[query == each].any()]
    return np.mean([ndcg_score([2 ** y[own] - 1], [scores[own]], k=depth) for own in masks])


@pytest.mark.parametrize("depth", [2, 10])
def test_it_learns_the_order_within_queries(depth, no_warnings):
    model = ranker(ndcg_depth=depth).fit(X, Y, groups=QUERY)
    score = model.score(*NEW[:2], groups=NEW[2])
    assert (
        score == pytest.approx(mean_ndcg(model.predict(NEW[0]), *NEW[1:], depth)) and score > 0.95
    )
    assert model.feature_importances_.argmax() == 1
    np.testing.assert_allclose(model.explain(X).sum(1) + model.expected_value_, model.predict(X))
    assert model.validation_scores_["ndcg"] == pytest.approx(1 - model.validation_scores_["loss"])


def test_it_stops_on_the_ndcg_of_an_eval_set_whose_queries_have_the_same_names():
    noisy = np.random.default_rng(0).permutation(Y) * (np.arange(len(Y)) % 2) + Y
    model = ranker(n_members=1, ndcg_depth=3, patience=5, n_estimators=200)
    model.fit(X, noisy, groups=QUERY, eval_set=(*NEW[:2], None, None, NEW[2]))
    history = 1 - np.array(model.history_["valid_loss"])
    assert model.n_iter_[0] == history.argmax() + 1 == len(history) - 5
    assert history.max() == pytest.approx(mean_ndcg(model.predict(NEW[0]), *NEW[1:], 3))
    alone = ranker(
        n_members=1, ndcg_depth=3, n_estimators=model.n_iter_[0], validation_fraction=None
    )
    np.testing.assert_allclose(
        alone.fit(X, noisy, groups=QUERY).predict(X), model.predict(X), atol=1e-6
    )


@pytest.mark.parametrize("settings", [{}, {"time_column": 2}, {"inner_cv": GroupKFold(2)}])
def test_validation_keeps_queries_whole(settings):
    sizes = set()

    def record(y, prediction, weight):
        sizes.add(len(y))
        return float((y - prediction).abs().mean())

    X, y, query = lists(length=17)
    ranker(metrics=[record], n_estimators=2, **settings).fit(X, y, groups=query)
    assert min(sizes) < len(y) / 1.9 and not any(size % 17 for size in sizes)


def test_trials_sample_whole_queries(monkeypatch):
    monkeypatch.setattr(long_tables, "USUAL_ROWS", 400)
    model = ranker(max_leaf_nodes="auto", n_estimators=10).fit(X, Y, groups=QUERY)
    assert model.score(*NEW[:2], groups=NEW[2]) > 0.95


def test_weights_choose_between_queries_that_disagree():
    y, is_odd = np.where(QUERY % 2, X[:, 1] > 0, X[:, 1] < 0), QUERY % 2 == 1
    for weight, sign in ((1 + 30 * is_odd, 1), (31 - 30 * is_odd, -1)):
        scores = ranker().fit(X, y, groups=QUERY, sample_weight=weight).predict(X)
        assert sign * np.corrcoef(scores, X[:, 1])[0, 1] > 0.5


def test_lone_rows_and_even_queries_teach_nothing():
    query = np.where(QUERY < 20, -1 - np.arange(len(Y)), QUERY)
    y = np.where(QUERY % 4 == 0, 2, Y)
    assert ranker().fit(X, y, groups=query).score(*NEW[:2], groups=NEW[2]) > 0.95


def test_an_item_of_many_levels_is_ranked_by_its_statistic(no_warnings):
    random = np.random.default_rng(0)
    item, worth = random.integers(400, size=6000), random.normal(size=400)
    query, frame = np.arange(6000) // 10, pd.DataFrame({"item": [f"i{each}" for each in item]})
    y = (worth[item] + random.normal(size=6000) * 0.3 + query % 3 + 1).clip(0, 5).round()
    scores = ranker().fit(frame, y, groups=query).predict(frame)
    assert np.corrcoef(scores, worth[item])[0, 1] > 0.85


def test_every_member_gets_its_share_of_a_few_clicked_queries(no_warnings):
    y = (QUERY < 15) & (X[:, 1] > 0.5)
    model = ranker(n_members=5).fit(X, y, groups=QUERY)
    assert model.n_iter_.min() > 0 and model.feature_importances_.argmax() == 1
    with pytest.raises(ValueError, match="too few queries whose rows differ"):
        ranker().fit(X, y & (QUERY == 0), groups=QUERY)
    with pytest.warns(UserWarning, match="no relevant row"):
        assert np.isnan(model.score(X, Y * 0, groups=QUERY))


def test_copies_of_whole_queries_are_reported():
    twice = np.vstack([X, X]), np.tile(Y, 2)
    with pytest.warns(UserWarning, match="have a copy among the training rows"):
        ranker(n_estimators=2).fit(*twice, groups=np.append(QUERY, QUERY + 100))


def test_offsets_constraints_and_warm_starts():
    model = ranker(monotonic_cst=[0, 0, 1], patience=None, n_estimators=8, warm_start=True)
    model.fit(X, Y, groups=QUERY, offset=X[:, 1] / 4)
    np.testing.assert_allclose(model.predict(X, offset=Y) - model.predict(X, offset=0), Y)
    assert (model.predict(X + np.eye(3)[2], offset=0) >= model.predict(X, offset=0)).all()
    whole = sklearn.clone(model).set_params(n_estimators=12)
    for each in (whole, model.set_params(n_estimators=12)):
        each.fit(X, Y, groups=QUERY, offset=X[:, 1] / 4)
    np.testing.assert_allclose(model.predict(X, offset=0), whole.predict(X, offset=0), atol=1e-6)


@pytest.mark.parametrize("offset", [None, X[:, 2] / 9])
def test_cross_validation(offset, no_warnings):
    model = make_pipeline("passthrough", ranker(n_estimators=5))
    result = tabdet.cross_validate(model, X, Y, groups=QUERY, cv=2, offset=offset)
    for (train, test), score in zip(result.splits, result.scores["ndcg"], strict=True):
        assert not set(QUERY[train]) & set(QUERY[test])
        assert score == pytest.approx(mean_ndcg(result.oof_predictions[test], Y[test], QUERY[test]))
    with pytest.raises(ValueError, match="keep each query whole"):
        tabdet.cross_validate(model, X, Y, groups=QUERY, cv=KFold(2).split(X))
    with pytest.raises(ValueError, match="needs groups"):
        tabdet.cross_validate(model, X, Y)


def test_a_search_routes_the_queries():
    search = GridSearchCV(ranker(), {"n_estimators": [1, 9]}, cv=GroupKFold(2))
    with sklearn.config_context(enable_metadata_routing=True):
        assert search.fit(X, Y, groups=QUERY).best_params_ == {"n_estimators": 9}
        model = make_pipeline("passthrough", ranker(n_estimators=2))
        assert tabdet.cross_validate(model, X, Y, groups=QUERY, cv=2).scores["ndcg"].min() > 0.8


@pytest.mark.parametrize(
    ("y", "more", "message"),
    [
        (Y, {"groups": None}, "needs groups"),
        (Y, {"groups": np.bincount(QUERY)}, "one value per row"),
        (Y, {"groups": np.arange(len(Y))}, "Every query has one row"),
        (Y, {"groups": QUERY * 0}, "single group"),
        (Y * 0 + 1, {}, "one relevance, so there is nothing to rank"),
        (QUERY % 3, {}, "one relevance, so there is nothing to rank"),
        (Y - 1, {}, "must not be negative"),
        (Y * 100, {}, "at most 31"),
        (np.where(Y > 2, "good", "bad"), {}, "Relevance must be numbers"),
        (np.column_stack([Y, Y]), {}, "one relevance for each row"),
        (np.where(Y > 2, np.nan, Y), {}, "missing"),
        (Y, {"eval_set": NEW[:2]}, "does not name its queries"),
        (Y, {"eval_set": (NEW[0], Y * 0, None, None, NEW[2])}, "nothing to rank in the y of eval"),
    ],
)
def test_bad_input(y, more, message):
    with pytest.raises(ValueError, match=message):
        ranker().fit(X, y, **{"groups": QUERY} | more)


def test_bad_use():
    with pytest.raises(ValueError, match="keep each query whole"):
        ranker(inner_cv=KFold(2)).fit(X, Y, groups=QUERY)
    with pytest.raises(ValueError, match="not for regression"):
        tabdet.BoostRegressor(loss="lambdarank").fit(X, Y, groups=QUERY)
    model = ranker(n_estimators=2).fit(X, Y, groups=QUERY)
    with pytest.raises(ValueError, match="needs groups"):
        model.score(X, Y)
