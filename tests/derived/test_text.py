import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone

import tabdet
from tabdet.derived import bag_kernels, statistics
from tabdet.derived.text_components import TextComponents
from tabdet.derived.text_statistics import vocabulary_of
from tabdet.derived.tokens import N_SLOTS, Bags, tokenize
from tabdet.learning.derivation import with_dates_and_text
from tabdet.learning.prepare import Hardware, Recipe, prepare
from tabdet.table.schema import Texts
from tabdet.table.table import Rows
from tabdet.tabnet.learner import TABNET
from tabdet.trees.learner import BOOST
from tests import cases
from tests.derived.tables import CYRILLIC, IDEOGRAPHS, LATIN, reviews, rmse


def setup_of(X, y, family=BOOST, pretrained=None, **settings):
    given = family.tasks["regression"][0](**settings)
    recipe = Recipe(family, "regression", given, pretrained=pretrained)
    return with_dates_and_text(prepare(recipe, Rows(X, y), {}, Hardware()))


def sets_of(bags):
    return [
        set(bags.slots[a:b].tolist()) for a, b in zip(bags.starts, bags.starts[1:-1], strict=False)
    ]


def test_a_statistic_comes_from_other_training_rows_alone():
    X, y = reviews(200)
    data = setup_of(X, y, n_members=2).data
    words, z = sets_of(tokenize(Texts(list(X["review"]), np.arange(200))).words), y / y.std()
    for member, fold in enumerate(data.folds):
        bucket = np.where(fold.train, statistics.buckets(data, member), -1)
        expected = []
        for row in range(200):
            others = np.flatnonzero((bucket >= 0) & (bucket != bucket[row]))
            sharing = ([at for at in others if token in words[at]] for token in words[row])
            values = [(z[own] - z.mean()).sum() / (len(own) + 6) for own in sharing if len(own) > 1]
            total = sum(values) / np.sqrt(len(words[row]) + 1)
            expected.append([total, max([0, *values]), min([0, *values])])
        found = data.added.by_member[member][:, :3]
        np.testing.assert_allclose(found, expected, rtol=0.02, atol=0.005)
        shared = data.table.values[:, data.added.varying]
        assert member == 0 or torch.equal(shared[fold.valid, :3], found[fold.valid])


def test_a_vocabulary_may_fill_every_slot():
    bags = Bags(np.array([0, N_SLOTS, N_SLOTS]), np.arange(N_SLOTS, dtype=np.int32))
    rows = np.zeros(2, np.int64)
    places = bag_kernels.places_of(vocabulary_of(bags, rows))
    totals = bag_kernels.by_token(bags, places, rows, rows, np.ones((2, 1)))
    assert totals.ravel().tolist() == [2] * N_SLOTS + [0]


def test_components_span_the_leading_singular_vectors():
    rng = np.random.default_rng(0)
    topics = [["".join(rng.choice(list(LATIN), 7)) for _ in range(5)] for _ in range(6)]
    texts = Texts(
        [" ".join(rng.choice(topics[at % 6], 4)) + f" {at}" for at in range(300)], np.arange(300)
    )
    found = TextComponents().learn(texts, is_prose=True).read(tokens := tokenize(texts)).numpy()
    grams = sets_of(tokens.grams)
    has = np.array([[slot in own for own in grams] for slot in set().union(*grams)]).T
    has = has[:, has.sum(0) >= 5]
    weighted = has * (np.log(301 / (has.sum(0) + 1)) + 1)
    weighted /= np.linalg.norm(weighted, axis=1, keepdims=True)
    best = np.linalg.svd(weighted - weighted.mean(0), compute_uv=False)[:6]
    assert 0.95 < found[:, 1:].var(0).sum() * 300 / (best**2).sum() <= 1.0001
    assert found[:, 0].tolist() == list(map(len, texts.distinct))


@pytest.mark.parametrize(
    ("family", "letters"),
    list(zip(cases.FAMILIES, [IDEOGRAPHS, LATIN, CYRILLIC], strict=True)),
    ids=cases.FAMILIES,
)
@pytest.mark.slow
def test_words_are_learnt_and_validation_is_honest(family, letters, no_warnings):
    (X, y), fresh = reviews(2500, 0, letters), reviews(2000, 1, letters)
    model = cases.quick(family).fit(X, y)
    assert rmse(model, *fresh) < 0.55 * y.std()
    assert 0.85 < rmse(model, *fresh) / model.validation_scores_["rmse"] < 1.05
    assert 0.87 < cases.coverage(model, *fresh) < 0.935
    assert model.settings_["text_features"] == ["review"] and model.explain(X[:3]).shape == (3, 2)
    assert model.calibrate(*fresh).predict_interval(X[:3]).shape == (3, 2)


@pytest.mark.parametrize("n_copies", [1, 3])
@pytest.mark.filterwarnings("ignore")
def test_text_that_tells_nothing_validates_no_better_than_a_constant(n_copies):
    X, y = reviews(600)[0], np.random.default_rng(0).normal(size=600)
    model = cases.quick("Boost").fit(pd.concat([X] * n_copies), np.tile(y, n_copies))
    assert model.validation_scores_["rmse"] > 0.93 * y.std()


@pytest.mark.filterwarnings("ignore:Reading column")
def test_short_strings_are_text_only_if_their_spelling_tells():
    rng = np.random.default_rng(0)
    kind, codes = rng.integers(2, size=800), rng.integers(2**40, size=(2, 800))
    products = [f"{['KTX', 'MRB'][at]}{code:x}" for at, code in zip(kind, codes[0], strict=True)]
    X = pd.DataFrame({"product": products, "order": [f"{code:x}" for code in codes[1]]})
    model = cases.quick("Boost", "Classifier", n_estimators=20).fit(X[:600], kind[:600])
    assert model.settings_["text_features"] == ["product"] and model.score(X[600:], kind[600:]) == 1
    again = clone(model).set_params(**model.settings_).fit(X[:600], kind[:600])
    assert again.fingerprint_ == model.fingerprint_
    for off in ({"text_features": None}, {"categorical_features": ["product"]}):
        assert clone(model).set_params(**off).fit(X, kind).settings_["text_features"] == []


@pytest.mark.slow
def test_many_classes():
    X, rng = reviews(1500)[0], np.random.default_rng(0)
    y, names = rng.integers(12, size=1500), ["".join(rng.choice(list(LATIN), 7)) for _ in range(12)]
    X["review"] += [f" {names[at]}" for at in y]
    model = cases.quick("Boost", "Classifier", n_estimators=15).fit(X[:1200], y[:1200])
    assert model.score(X[1200:], y[1200:]) > 0.95


@pytest.mark.parametrize(
    "cells", [[None] * 59 + ["one"], [""] * 60, ["same words"] * 60, ["?!", "…"] * 30]
)
@pytest.mark.filterwarnings("ignore")
def test_columns_with_next_to_no_text(cells):
    X, y = reviews(60)
    model = tabdet.BoostRegressor(**cases.TREES, text_features=["review"], n_members=2)
    model.fit(X.assign(review=cells), y)
    assert (
        np.isfinite(model.predict(X)).all()
        and np.isfinite(model.predict(X.assign(review=None))).all()
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"text_features": ["x"]}, "'x', which does not hold text"),
        ({"date_features": ["review"]}, "'review', which does not hold dates"),
        ({"text_features": ["y"]}, "neither a position"),
        ({"text_features": "review"}, "text_features must be a list"),
    ],
)
def test_wrong_columns_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        tabdet.BoostRegressor(**settings).fit(*reviews(50))


def test_an_offset_column_does_not_shift_the_columns_that_are_listed():
    X, y = reviews(100)
    rows = np.column_stack([np.zeros(100, object), X.to_numpy()[:, ::-1]])
    model = tabdet.BoostRegressor(**cases.TREES, offset_column=0, text_features=[2]).fit(rows, y)
    assert model.settings_["text_features"] == [2] and model.feature_importances_[2] > 0.3


@pytest.mark.parametrize("design", [{}, {"n_shared": 0, "numeric_embedding": None}])
def test_fine_tuning_starts_from_the_encoder_with_statistics_beside_it(design):
    X, y, _ = cases.case("tabnet-text")[1:]
    pretrainer = tabdet.TabNetPretrainer(**cases.NETWORK | design).fit(X)
    setup = setup_of(X, (y == "low") * 1.0, TABNET, pretrainer._fitted, n_members=1)
    network, encoder = TABNET.learner(setup).result(), pretrainer.module_
    added = list(range(pretrainer._encode(X).shape[1], setup.data.inputs.shape[1]))
    assert len(added) >= 6
    values = setup.data.table.values.clone()
    values[:, added] = torch.nan  # A missing number starts with an embedding of 0.
    network.derived.assign(0, [])
    found, expected = (
        network.represent(values).detach(),
        encoder.represent(pretrainer._encode(X)).detach(),
    )
    is_alive = expected.std(0) > 1e-9
    assert (
        np.diag(np.corrcoef(found.T[is_alive], expected.T[is_alive]), int(is_alive.sum())).min()
        > 0.9999
    )


@pytest.mark.slow
def test_warm_starts():
    (X, y), fresh = reviews(1500), reviews(1000, 1)
    settings = cases.TREES | {"n_members": 2, "patience": None, "n_estimators": 30}
    whole = tabdet.BoostRegressor(**settings).fit(X, y)
    model = tabdet.BoostRegressor(**settings | {"n_estimators": 10}, warm_start=True).fit(X, y)
    model.set_params(n_estimators=30).fit(X, y)
    np.testing.assert_allclose(model.predict(X), whole.predict(X), atol=1e-9)

    grown = pd.concat([X, (more := reviews(1500, 2))[0]]), np.append(y, more[1])
    model.set_params(n_estimators=40).fit(*grown)
    assert rmse(model, *fresh) < min(rmse(whole, *fresh), 1.05 * model.validation_scores_["rmse"])
    with pytest.warns(UserWarning, match="sees its own target"):
        model.set_params(n_estimators=42).fit(*reviews(200, 3))
    assert rmse(model, *fresh) < 1.05 * rmse(whole, *fresh)
    with pytest.raises(ValueError, match="text_features differs"):
        model.set_params(n_estimators=50, text_features=None).fit(*grown)


def verdicts(n_rows, words, seed):
    rng = np.random.default_rng(seed)
    is_good, filler = rng.integers(2, size=n_rows), ["the", "parcel", "came", "on", "Monday", "box"]
    texts = [" ".join([*rng.choice(filler, 10), words[each]]) for each in is_good]
    return pd.DataFrame({"text": texts}), 3.0 * is_good + rng.normal(size=n_rows) * 0.3


def test_a_warm_start_keeps_the_words_that_its_rows_lack():
    old, new = ("awful", "superb"), ("junk", "tidy")
    model = cases.quick("Boost", warm_start=True, n_estimators=60, patience=None)
    model.fit(*verdicts(700, old, 0)).set_params(n_estimators=70).fit(*verdicts(700, new, 1))
    assert model.score(*verdicts(700, old, 2)) > 0.8 < model.score(*verdicts(700, new, 3))


@pytest.mark.filterwarnings("ignore")
def test_row_order_in_a_warm_start_with_texts_that_are_no_level():
    X, y = verdicts(300, ("awful", "superb"), 0)
    few, found = pd.DataFrame({"text": np.resize(X["text"][:12], 300)}), set()
    for rows in (slice(None), slice(None, None, -1)):
        model = tabdet.BoostRegressor(**cases.TREES, text_features=["text"], warm_start=True)
        model.fit(few, y.round()).set_params(n_estimators=9).fit(X[rows], y.round()[rows])
        found.add(model.fingerprint_)
    assert len(found) == 1


@pytest.mark.parametrize("gap", [None, ""])
def test_a_rarely_filled_column_of_prose_is_text(gap):
    X, y = verdicts(1000, ("awful", "superb"), 0)
    X["text"] = X["text"].astype(object).where(X.index % 15 == 0, gap)
    assert tabdet.BoostRegressor(**cases.TREES).fit(X, y).settings_["text_features"] == ["text"]
