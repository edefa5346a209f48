import datetime as dt
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import tabdet
from tests import cases

SMALL = {"n_d": 16, "n_a": 4, "max_epochs": 40, "verbose": 0}
RNG = np.random.default_rng(0)
AGE = RNG.uniform(0, 1, 2000)
PEOPLE = pd.DataFrame(
    {
        "height": 1e6 + 100 * AGE,
        "income": np.exp(3 * AGE),
        "stage": np.array(["child", "adult", "elder"])[(AGE * 3).astype(int)],
        "decade": pd.Categorical((AGE * 4).astype(int) * 10),
        "visits": pd.array((AGE * 20).astype(int), "Int64"),
        "retired": pd.array(AGE > 0.7, "boolean"),
        "born": pd.Timestamp("2020-01-01", tz="Asia/Tokyo")
        - pd.to_timedelta((AGE * 9000).round(), "D"),
        "wait": pd.to_timedelta((AGE * 1000).round(), "s"),
        "planet": 3.5,
    }
)
HIDDEN = RNG.random(PEOPLE.shape) < 0.1
GAPPY = PEOPLE.mask(HIDDEN)


@cache
def pretrained():
    return tabdet.TabNetPretrainer(**SMALL).fit(PEOPLE)


@pytest.mark.slow
def test_gaps_are_filled_and_all_else_is_kept(tmp_path):
    pretrained().save(tmp_path / "encoder")
    given = GAPPY.set_axis(np.arange(2000)[::-1]).assign(note=None)
    filled = tabdet.load(tmp_path / "encoder").impute(given)
    assert filled.index.equals(given.index) and filled["note"].isna().all()
    assert given.isna().sum().sum() == HIDDEN.sum() + 2000
    filled = filled.reset_index(drop=True)[list(PEOPLE)]
    assert filled.dtypes.astype(str).equals(PEOPLE.dtypes.astype(str))
    for name, hidden in zip(PEOPLE, HIDDEN.T, strict=True):
        found, truth = filled[name], PEOPLE[name]
        assert found[~hidden].tolist() == truth[~hidden].tolist()
        if name in ("stage", "decade", "retired", "planet"):
            assert np.mean(found[hidden].to_numpy() == truth[hidden].to_numpy()) > 0.9
        else:
            assert (found - truth)[hidden].abs().mean() < 0.2 * truth.std()


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas])
@pytest.mark.slow
def test_frames_keep_their_kind(convert):
    frame = GAPPY[:300].astype({"decade": "Int64"})
    filled = pretrained().impute(convert(frame))
    assert type(filled) is type(convert(frame))
    expected = pretrained().impute(frame)
    pd.testing.assert_frame_equal(filled.to_pandas(), expected, check_dtype=False)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("name", PEOPLE)
def test_a_lone_row_has_no_example_to_follow(name, convert):
    row = {key: [None if key == name else value] for key, value in PEOPLE.iloc[0].items()}
    encode = pretrained()._encode
    assert not encode(pretrained().impute(convert(row))).isnan().any()


def test_arrays_stay_arrays():
    cells = pretrained().impute(GAPPY.to_numpy(object))
    assert cells[:, 2].tolist() == pretrained().impute(GAPPY)["stage"].tolist()
    numbers = GAPPY[["height", "income"]].to_numpy(np.float32)
    model = tabdet.TabNetPretrainer(**SMALL | {"max_epochs": 1}).fit(numbers)
    filled = model.impute(numbers)
    assert filled.dtype == np.float32 and np.isnan(numbers).any() and not np.isnan(filled).any()


def test_days_stay_days_and_a_blank_column_stays_blank():
    days = [dt.date(2024, 1, 1 + n % 28) if n % 5 else None for n in range(100)]
    frame = pl.DataFrame({"day": days, "blank": [None] * 100})
    filled = tabdet.TabNetPretrainer(**SMALL | {"max_epochs": 1}).fit(frame).impute(frame)
    assert filled.schema == frame.schema and filled.null_count().row(0) == (0, 100)


def test_only_frequent_levels_are_reconstructed():
    codes = np.concatenate([np.arange(1000) // 2 + 400, np.full(1000, 700)])
    frame = pd.DataFrame({"code": pd.Categorical(codes), "late": np.arange(2000) >= 1000})
    model = tabdet.TabNetPretrainer(**SMALL | {"max_epochs": 3}).fit(frame)
    assert model.module_.structure["n_outputs"] == 256
    assert model.impute(frame[-2:].assign(code=np.nan))["code"].tolist() == [700, 700]


def test_validation_masks_are_fixed():
    still = tabdet.TabNetPretrainer(**SMALL | {"max_epochs": 3, "learning_rate": 1e-300})
    assert len(set(still.fit(PEOPLE).history_["valid_loss"])) == 1


def test_one_pretrainer_serves_any_task_and_never_changes():
    before = pretrained().fingerprint_
    tasks = [
        (tabdet.TabNetRegressor, AGE),
        (tabdet.TabNetClassifier, AGE > 0.5),
        (tabdet.TabNetMultiTaskClassifier, np.column_stack([AGE > 0.2, AGE > 0.6])),
    ]
    for kind, y in tasks:
        model = kind(pretrainer=pretrained(), max_epochs=30, n_members=1, verbose=0)
        assert model.fit(PEOPLE[:100], y[:100]).score(PEOPLE, y) > 0.9
        assert model.settings_["n_d"] == 16
    assert pretrained().fingerprint_ == before


@pytest.mark.parametrize(
    "setting", [{"n_d": 48}, {"mask_type": "sparsemax"}, {"grouped_features": [["wait", "born"]]}]
)
def test_a_setting_that_contradicts_the_pretrainer_is_refused(setting):
    with pytest.raises(ValueError, match=f"{next(iter(setting))} is .* pretrainer"):
        tabdet.TabNetRegressor(pretrainer=pretrained(), **setting).fit(PEOPLE, AGE)


def test_groups_are_found_in_columns_of_another_order():
    settings = cases.NETWORK | {"grouped_features": [["wait", "height"]]}
    encoder = tabdet.TabNetPretrainer(**settings).fit(PEOPLE[:200])
    model = tabdet.TabNetRegressor(pretrainer=encoder, **settings | {"grouped_features": [[1, 8]]})
    model.fit(PEOPLE.iloc[:200, ::-1], AGE[:200])
    assert model.settings_["grouped_features"] == [[0, 7]]


def test_mistakes_show_before_any_pretraining():
    endless = tabdet.TabNetPretrainer(max_epochs=10**9, patience=None)
    with pytest.raises(ValueError, match="needs y to be positive"):
        tabdet.TabNetRegressor(pretrainer=endless, loss="gamma").fit(PEOPLE, -AGE)


@pytest.mark.parametrize("convert", [lambda frame: frame, pl.from_pandas, pa.Table.from_pandas])
@pytest.mark.parametrize("name", ["visits", "retired", "born", "wait", "stage"])
def test_a_typed_column_of_gaps_is_filled_as_it_would_be_among_values(name, convert):
    rows = PEOPLE[:2].astype({"decade": "Int64"})
    rows[name] = rows[name].mask([True, False])
    alone, beside = (pretrained().impute(convert(each)) for each in (rows[:1], rows))
    assert pretrained()._encode(alone).equal(pretrained()._encode(beside)[:1])


def test_categories_keep_their_order():
    order = ["child", "adult", "elder", "unused"]
    frame = GAPPY[:200].astype(
        {"stage": pd.CategoricalDtype(order, ordered=True), "decade": "Int64"}
    )
    assert pretrained().impute(frame)["stage"].dtype == frame["stage"].dtype
    frame = pl.from_pandas(frame).with_columns(pl.col("stage").cast(pl.String).cast(pl.Enum(order)))
    filled = pretrained().impute(frame)["stage"]
    assert filled.dtype == pl.Enum(order) and not filled.null_count()


@pytest.mark.parametrize("word", ["inf", "-inf", "nan", "007"])
def test_a_level_that_python_could_parse_as_a_number_is_imputed_as_text(word):
    X = np.array([[word, n] for n in range(60)], object)
    model = tabdet.TabNetPretrainer(**SMALL | {"max_epochs": 1}).fit(X)
    assert model.impute(np.array([[None, 3]], object)).tolist() == [[word, 3]]
