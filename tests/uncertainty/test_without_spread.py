import numpy as np
import pytest

import tabdet
from tests import cases

X = np.random.default_rng(0).normal(size=(200, 3))
Y = X[:, 0] + X[:, 1] ** 2


def test_predictions_stay_and_all_else_is_refused(tmp_path):
    usual, plain = (
        cases.quick("Boost", n_estimators=5, spread=on).fit(X, Y) for on in (True, False)
    )
    plain.save(tmp_path / "model")
    model = tabdet.load(tmp_path / "model")
    assert np.array_equal(model.predict(X), usual.predict(X))
    calls = {"predict": [True], "predict_quantiles": [[0.5]], "predict_interval": []}
    calls |= {"predict_dist": [], "sample": []}
    calls |= {name: [Y] for name in ("calibrate", "crps", "log_likelihood", "rank_families")}
    for name, arguments in calls.items():
        with pytest.raises(ValueError, match="spread=False"):
            getattr(model, name)(X, *arguments)


@pytest.mark.slow
def test_every_family_learns_none():
    models = [
        cases.quick("TabNet", max_epochs=1),
        cases.quick("SoftForest", n_estimators=3, max_epochs=1),
        tabdet.BlendRegressor(estimators=[cases.quick("Boost", n_estimators=3)], n_members=2),
    ]
    for model in models:
        assert model.set_params(spread=False, verbose=0).fit(X, Y)._fitted.uncertainty is None


@pytest.mark.parametrize(
    ("y", "which"), [(Y, ""), (X[:, :2], " of at least one of its targets")], ids=["one", "two"]
)
def test_intervals_need_held_out_rows(y, which):
    model = cases.quick("Boost", n_estimators=5, validation_fraction=None).fit(X, y)
    with pytest.raises(ValueError, match=f"held out no rows{which}, so"):
        model.predict_interval(X)
