"""How a fit ends: no worse than a constant, not in silence at its limit, and with true totals."""

import lightning.pytorch as pl
import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

from tests import cases

every_family = pytest.mark.parametrize("family", cases.FAMILIES)
RNG = np.random.default_rng(0)
X = RNG.normal(size=(3000, 3))
Y = X[:, 0] + X[:, 1] * X[:, 2] + 0.1 * RNG.normal(size=3000)


@every_family
@pytest.mark.parametrize("kind", ["Regressor", "Classifier"])
@pytest.mark.slow
def test_a_model_that_validates_worse_than_a_constant_becomes_it(kind, family):
    y, opposite = (Y, -Y) if kind == "Regressor" else (Y > 0.5, Y < -0.5)
    model = cases.quick(family, kind, n_members=1)
    with pytest.warns(ConvergenceWarning, match="The model is that constant"):
        model.fit(X[:2000], y[:2000], eval_set=(X[2000:], opposite[2000:]))
    mean = y[:2000].mean()
    np.testing.assert_allclose(cases.outputs(model, X).reshape(3000, -1)[:, -1], mean, atol=1e-5)
    if kind == "Regressor":
        expected = np.sqrt(np.mean((opposite[2000:] - mean) ** 2))
        assert model.validation_scores_["rmse"] == pytest.approx(expected)


def test_a_fit_that_was_told_not_to_stop_only_warns():
    model = cases.quick("Boost", patience=None, n_estimators=30)
    with pytest.warns(ConvergenceWarning, match="kept as it is"):
        model.fit(X[:2000], Y[:2000], eval_set=(X[2000:], -Y[2000:]))
    assert model.score(X, Y) > 0.5


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("Boost", {"n_estimators": 20}),
        ("TabNet", {"max_epochs": 3}),
        ("SoftForest", {"max_epochs": 3, "n_estimators": 5}),
    ],
)
@pytest.mark.slow
def test_a_fit_that_is_cut_short_says_so(family, settings):
    name, limit = next(iter(settings.items()))
    with pytest.warns(ConvergenceWarning, match=f"limit of {name}={limit} while"):
        cases.quick(family, **settings).fit(X, Y)


@pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
def test_a_fit_that_has_converged_or_cannot_know_does_not():
    assert max(cases.quick("Boost", n_estimators=900).fit(X, X[:, 0] + Y[::-1]).n_iter_) < 900
    cases.quick("Boost", n_estimators=5, validation_fraction=None).fit(X, Y)


@every_family
@pytest.mark.parametrize("loss", ["poisson", "gamma", "tweedie"])
@pytest.mark.slow
def test_predictions_under_a_log_link_add_up(loss, family):
    rng = np.random.default_rng(1)
    years, mean = rng.uniform(0.1, 1, 3000), np.exp(0.8 * X[:, 0] - 2)
    claims = rng.poisson(years * mean) + 0.01 * (loss == "gamma")
    y = claims * rng.lognormal(6, 1, 3000) / years
    model = cases.quick(family, loss=loss).fit(X, y, sample_weight=years)
    assert model.predict(X) @ years == pytest.approx(y @ years, rel=1e-6)


@every_family
@pytest.mark.slow
def test_a_score_is_the_same_in_the_history_and_for_callbacks(family):
    class Reader(pl.Callback):
        def __init__(self):
            self.seen = []

        def on_validation_end(self, trainer, module):
            self.seen.append(trainer.callback_metrics["valid_auc"].item())

    weight, readers = RNG.pareto(2, 600), [Reader(), Reader()]
    limit = {"n_estimators": 20} if family == "Boost" else {"max_epochs": 2}
    for reader, metrics in zip(readers, (None, ["auc"]), strict=True):
        model = cases.quick(family, "Classifier", callbacks=[reader], metrics=metrics, **limit)
        model.fit(X[:600], Y[:600] > 0, sample_weight=weight)
    recorded = model.history_["valid_auc"]
    expected = recorded[9::10] if family == "Boost" else recorded
    assert readers[0].seen == readers[1].seen == expected
