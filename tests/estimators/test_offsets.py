"""An offset reaches every prediction and score, or its absence is warned of."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score

import tabdet
from tests import cases

every_family = pytest.mark.parametrize("family", cases.FAMILIES)
RNG = np.random.default_rng(0)
X = pd.DataFrame({"age": RNG.normal(size=800), "zone": RNG.integers(3, size=800)})
OFFSET = RNG.uniform(2, 6, 800)
Y = RNG.poisson(np.exp(OFFSET + 0.3 * X.age - 2))
WITH_OFFSET = X.assign(exposure=OFFSET)[["age", "exposure", "zone"]]


@every_family
@pytest.mark.slow
def test_a_column_gives_the_model_of_the_argument(family, no_warnings, tmp_path):
    given = cases.quick(family, loss="poisson", categorical_features=[1])
    given.fit(
        X[:600], Y[:600], offset=OFFSET[:600], eval_set=(X[600:], Y[600:], None, OFFSET[600:])
    )
    model = cases.quick(family, loss="poisson", categorical_features=[2], offset_column="exposure")
    model.fit(WITH_OFFSET[:600], Y[:600], eval_set=(WITH_OFFSET[600:], Y[600:]))
    assert model.fingerprint_ == given.fingerprint_
    model.save(tmp_path / "model")
    for each in (model, tabdet.load(tmp_path / "model")):
        assert np.array_equal(each.predict(WITH_OFFSET), given.predict(X, offset=OFFSET))
        assert np.array_equal(each.predict(X, offset=0), given.predict(X, offset=0))
        assert np.array_equal(
            each.predict_interval(WITH_OFFSET), given.predict_interval(X, offset=OFFSET)
        )
        assert list(each.feature_names_in_) == list(WITH_OFFSET) and each.n_features_in_ == 3
        assert np.array_equal(
            each.feature_importances_, np.insert(given.feature_importances_, 1, 0)
        )
        assert each.explain(WITH_OFFSET[:3]).shape == (3, 3)


@pytest.mark.parametrize("convert", [np.asarray, pl.from_pandas])
def test_a_column_by_position_in_any_container(convert):
    model = cases.quick("Boost", "Classifier", offset_column=1, monotonic_cst=[1, 0, 0])
    given = cases.quick("Boost", "Classifier", monotonic_cst=[1, 0]).fit(X, Y > 8, offset=OFFSET)
    found = model.fit(convert(WITH_OFFSET), Y > 8).predict_proba(convert(WITH_OFFSET))
    assert np.array_equal(found, given.predict_proba(X, offset=OFFSET))


def test_shap_values_add_up_with_the_offset():
    model = cases.quick("Boost", loss="poisson", offset_column="exposure").fit(WITH_OFFSET, Y)
    raw = model.explain(WITH_OFFSET).sum(1) + model.expected_value_
    np.testing.assert_allclose(np.exp(raw), model.predict(WITH_OFFSET))


@pytest.mark.slow
def test_searches_score_with_the_column(no_warnings):
    model = cases.quick("Boost", loss="poisson", offset_column="exposure")
    search = GridSearchCV(model, {"max_leaf_nodes": [2, 4]}, cv=2).fit(WITH_OFFSET, Y)
    assert search.best_score_ > 0.9
    assert tabdet.cross_validate(model, WITH_OFFSET, Y, cv=2).scores["r2"].min() > 0.9


@every_family
@pytest.mark.slow
def test_a_missing_offset_is_warned_of(family, no_warnings):
    model = cases.quick(family, loss="poisson").fit(X, Y, offset=OFFSET)
    assert model.score(X, Y, offset=OFFSET) == r2_score(Y, model.predict(X, offset=OFFSET))
    for method in (model.predict, model.predict_interval, model.sample):
        with pytest.warns(UserWarning, match="fitted with an offset"):
            without = method(X)
    assert np.array_equal(model.predict(X, offset=0), model.predict(X, offset=np.zeros(800)))
    assert without.mean() < Y.mean() / 10


def test_searches_that_drop_the_argument_are_warned_of():
    with pytest.warns(UserWarning, match="offset_column"):
        cross_val_score(cases.quick("Boost"), X, Y, params={"offset": OFFSET}, cv=KFold(2))


@pytest.mark.parametrize(
    ("table", "settings", "offset", "message"),
    [
        (X, {}, None, "offset_column.*exposure"),
        (WITH_OFFSET, {}, OFFSET, "not both"),
        (WITH_OFFSET.assign(exposure="long"), {}, None, "must hold numbers"),
        (WITH_OFFSET.mask(WITH_OFFSET > 5), {}, None, "none missing"),
        (WITH_OFFSET[["exposure"]], {}, None, "no column to learn from"),
        (WITH_OFFSET, {"monotonic_cst": {"exposure": 1}}, None, "which is the offset_column"),
    ],
)
def test_bad_columns_are_refused(table, settings, offset, message):
    with pytest.raises(ValueError, match=message):
        cases.quick("Boost", offset_column="exposure", **settings).fit(table, Y, offset=offset)


def test_a_pretrainer_never_learns_from_the_column():
    encoder = tabdet.TabNetPretrainer(**cases.NETWORK)
    given = cases.quick("TabNet", pretrainer=encoder, max_epochs=1).fit(X, Y, offset=OFFSET)
    model = cases.quick("TabNet", pretrainer=encoder, max_epochs=1, offset_column="exposure")
    assert model.fit(WITH_OFFSET, Y).fingerprint_ == given.fingerprint_
    with pytest.raises(ValueError, match="pretrain without it"):
        model.set_params(pretrainer=encoder.fit(WITH_OFFSET)).fit(WITH_OFFSET, Y)


ARRAY = np.column_stack([OFFSET, X.age, X.zone, RNG.normal(size=800)])


def after_an_offset(family="Boost", **settings):
    limit = {"max_epochs": 1} if family == "TabNet" else {"n_estimators": 20}
    return cases.quick(family, offset_column=0, **limit | settings)


@pytest.mark.parametrize(
    ("family", "settings", "message"),
    [
        ("Boost", {"date_features": [2]}, "date_features lists 2,"),
        ("Boost", {"categorical_features": [2], "monotonic_cst": {2: 1}}, "constrains 2,"),
        ("Boost", {"categorical_features": [4]}, "holds 4, which is neither .* 0 to 3 "),
        ("Boost", {"categorical_features": [2], "time_column": 2}, "time_column, column 2 of X"),
        ("TabNet", {"grouped_features": [[1, 2], [2, 3]]}, "lists column 2 more than once"),
    ],
)
def test_messages_on_settings_count_the_offset_column(family, settings, message):
    with pytest.raises(ValueError, match=message):
        after_an_offset(family, **settings).fit(ARRAY, Y)


def test_messages_on_values_count_the_offset_column():
    model, spoilt = after_an_offset(warm_start=True).fit(ARRAY, Y), ARRAY.astype(object)
    for value, message in [(np.inf, "infinity in column 2 of X"), ("a", "text in column 2 of X")]:
        spoilt[0, 2] = value
        for rows in (spoilt, spoilt[:1]):
            with pytest.raises(ValueError, match=message):
                model.predict(rows)
    with pytest.raises(ValueError, match="infinity in column 2 of X"):
        after_an_offset().fit(ARRAY + np.array([0, 0, np.inf, 0]), Y)
    with pytest.raises(ValueError, match="categorical_features lists 2,"):
        model.set_params(categorical_features=[2], n_estimators=30).fit(ARRAY, Y)


@pytest.mark.parametrize(
    ("table", "key"), [(ARRAY, "2"), (pd.DataFrame(ARRAY), 2)], ids=["array", "frame"]
)
def test_a_constraint_finds_its_column_beside_an_offset_column(table, key):
    expected = after_an_offset(monotonic_cst=[0, 0, 1, 0], patience=None).fit(ARRAY, Y)
    model = after_an_offset(monotonic_cst={key: 1}, patience=None).fit(table, Y)
    assert model.fingerprint_ == expected.fingerprint_


def test_a_warm_start_without_its_offset_says_what_to_do():
    model = cases.quick("Boost", n_estimators=5, warm_start=True).fit(X, Y, offset=OFFSET)
    with pytest.warns(UserWarning, match="had an offset.*Pass offset= again"):
        model.set_params(n_estimators=10).fit(X, Y)
