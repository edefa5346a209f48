"""Evaluation sets and warm starts that cannot stand for new rows."""

import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from tests import cases

every_family = pytest.mark.parametrize("family", cases.FAMILIES)
RNG = np.random.default_rng(0)
X = RNG.normal(size=(900, 4))
Y = X[:, 0] + X[:, 1] ** 2 + RNG.normal(size=900)


def more_training(model):
    is_boost = type(model).__name__.startswith("Boost")
    return model.set_params(warm_start=True, **{"n_estimators": 400} if is_boost else {})


@every_family
@pytest.mark.parametrize(
    ("scaler", "table"),
    [(StandardScaler(), X * 30 + 200), (StandardScaler(), X / 1000), (MinMaxScaler(), X * 5)],
)
@pytest.mark.slow
def test_an_eval_set_behind_a_scaler(scaler, table, family):
    pipeline = make_pipeline(scaler, cases.quick(family, patience=1))
    more = {f"{pipeline.steps[-1][0]}__eval_set": (table[600:], Y[600:])}
    with pytest.warns(UserWarning, match="eval_set 'valid' is not on the scale"):
        pipeline.fit(table[:600], Y[:600], **more)


def test_an_eval_set_whose_target_was_not_transformed():
    with pytest.warns(UserWarning, match="not on the scale of the training rows, in y"):
        cases.quick("Boost").fit(X[:600], Y[:600], eval_set=(X[600:], np.exp(Y[600:] + 5)))


def test_later_rows_and_outliers_are_on_the_scale(no_warnings):
    table = np.column_stack([X, np.arange(900), RNG.standard_cauchy(900)])
    table[-1] = 1e12
    model = cases.quick("Boost").fit(table[:600], Y[:600], eval_set=(table[600:], Y[600:]))
    assert model.validation_scores_["rmse"] < Y.std()


@every_family
@pytest.mark.slow
def test_a_warm_start_on_a_wider_range(family, no_warnings):
    frame = pd.DataFrame(X, columns=list("abcd"))
    model = more_training(cases.quick(family).fit(frame[:450], Y[:450])).fit(frame, Y)
    with pytest.warns(UserWarning, match="column.* 'c' are beyond the range of the first fit"):
        model.fit(frame.assign(c=frame.c + 4), Y)


def test_positions_in_warnings_count_the_offset_column():
    moved = X + np.array([0, 0, 50, 0])
    model = cases.quick("Boost", offset_column=0)
    with pytest.warns(UserWarning, match="not on the scale of the training rows, in column 2,"):
        model.fit(X[:600], Y[:600], eval_set=(moved[600:], Y[600:]))
    with pytest.warns(UserWarning, match="column.* '2' are beyond the range of the first fit"):
        more_training(model.fit(X, Y)).fit(moved, Y)


@pytest.mark.parametrize("family", ["Boost", "SoftForest"])
def test_rows_of_the_first_fit_never_see_their_own_targets(family):
    level, noise = RNG.integers(1000, size=3000), RNG.normal(size=3000)
    frame = pd.DataFrame({"level": pd.Categorical(level), "x": RNG.normal(size=3000)})
    y = frame.x + noise + RNG.normal(size=1000)[level]
    model = more_training(cases.quick(family).fit(frame[:1800], y[:1800])).fit(
        frame[:2000], y[:2000]
    )
    true = np.sqrt(np.mean((model.predict(frame[2000:]) - y[2000:]) ** 2))
    assert model.validation_scores_["rmse"] == pytest.approx(true, rel=0.1)
    assert np.sqrt(model.history_["train_loss"][-1]) > 0.75 * true
