"""Losses, offsets, class weights and stopping metrics, end to end."""

import numpy as np
import pytest
import torch
from sklearn import metrics
from torch.nn import functional

import tabdet
from tests import cases

SETTINGS = cases.TREES | {"n_estimators": 150, "learning_rate": 0.2, "n_members": 1}
RNG = np.random.default_rng(0)
LEVEL = RNG.integers(3, size=6000)
X = np.column_stack([LEVEL, RNG.normal(size=6000)])
SKEWED = RNG.gamma(2, 1 + LEVEL) * 1000
PROBES = [[0, 0], [1, 0], [2, 0]]


def by_level(statistic, y=SKEWED):
    return [statistic(y[level == LEVEL]) for level in range(3)]


@pytest.mark.parametrize(
    ("settings", "statistic", "score"),
    [
        ({"loss": "squared_error"}, np.mean, metrics.mean_squared_error),
        ({"loss": "absolute_error"}, np.median, metrics.mean_absolute_error),
        (
            {"loss": "quantile", "quantile": 0.9},
            lambda y: np.quantile(y, 0.9),
            lambda y, p: metrics.mean_pinball_loss(y, p, alpha=0.9),
        ),
        (
            {"loss": "huber", "huber_delta": 50},
            np.median,
            lambda y, p: functional.huber_loss(torch.tensor(p), torch.tensor(y), delta=50).item(),
        ),
        ({"loss": "poisson"}, np.mean, metrics.mean_poisson_deviance),
        ({"loss": "gamma"}, np.mean, metrics.mean_gamma_deviance),
        (
            {"loss": "tweedie", "tweedie_power": 1.2},
            np.mean,
            lambda y, p: metrics.mean_tweedie_deviance(y, p, power=1.2),
        ),
        ({"loss": lambda raw, y: (raw - y).abs()}, np.median, metrics.mean_absolute_error),
    ],
)
@pytest.mark.slow
def test_each_loss_finds_its_statistic_and_reports_its_own_value(settings, statistic, score):
    model = tabdet.BoostRegressor(**SETTINGS | settings, patience=None)
    model.fit(X[:, :1], SKEWED, eval_set=(X[:500, :1], SKEWED[:500]))
    np.testing.assert_allclose(model.predict([[0], [1], [2]]), by_level(statistic), rtol=0.025)
    expected = score(SKEWED[:500], model.predict(X[:500, :1]))
    assert model.validation_scores_["loss"] == pytest.approx(expected)
    assert model.history_["valid_loss"][-1] == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("loss", ["absolute_error", "huber"])
def test_robust_losses_ignore_wild_targets(loss):
    y = np.where(np.arange(len(X)) % 50 == 0, 1e12, LEVEL + X[:, 1] * 0.1)
    model = tabdet.BoostRegressor(**SETTINGS, loss=loss, validation_fraction=None).fit(X, y)
    np.testing.assert_allclose(model.predict(PROBES), [0, 1, 2], atol=0.1)


def test_exposure_enters_as_an_offset():
    exposure = RNG.uniform(0.05, 1, len(X)) * (3 - LEVEL)
    claims, offset = RNG.poisson(exposure * (1 + LEVEL)), np.log(exposure)
    model = tabdet.BoostRegressor(**SETTINGS, loss="poisson").fit(X, claims, offset=offset)
    np.testing.assert_allclose(model.predict(PROBES), [1, 2, 3], rtol=0.12)
    np.testing.assert_allclose(model.predict(X, offset=offset), model.predict(X) * exposure)
    low, high = model.predict_interval(X, offset=offset).T
    assert low.min() == 0 and np.mean((low <= claims) & (claims <= high)) > 0.87
    with pytest.raises(ValueError, match="every eval_set have an offset"):
        model.fit(X, claims, offset=offset, eval_set=(X, claims))


@pytest.mark.parametrize(
    "name", ["boost-binary", "boost-multiclass", "tabnet-regressor", "soft-features"]
)
@pytest.mark.slow
def test_a_model_learns_only_what_its_offset_leaves(name):
    rng = np.random.default_rng(0)
    model, n_outputs = cases.case(name)[0], 3 if "multi" in name else 1
    offset = rng.normal(size=(len(X), n_outputs)) * 2 + 1
    if name == "tabnet-regressor":
        y, expected = offset[:, 0] + 5 + rng.normal(size=len(X)) * 0.1, 5
    else:
        logits = offset if n_outputs == 3 else np.hstack([offset * 0, offset])
        y, expected = (logits + rng.gumbel(size=logits.shape)).argmax(1), 1 / logits.shape[1]
    model.fit(X, y, offset=offset, eval_set=(X, y, None, offset))
    assert abs(cases.outputs(model, X) - expected).mean() < 0.04
    with pytest.raises(ValueError, match="offset has 2"):
        model.predict(X, offset=np.zeros((len(X), 2)))


def test_class_weights():
    y = np.where(np.arange(len(X)) % 10 == 0, "rare", "usual")
    for choice, share in ((None, 0.1), ("balanced", 0.5), ({"rare": 3}, 0.25)):
        model = tabdet.BoostClassifier(**cases.TREES, class_weight=choice).fit(X * 0, y)
        assert model.predict_proba(PROBES)[0, 0] == pytest.approx(share, abs=0.02)
    with pytest.raises(ValueError, match="'Rare'"):
        model.set_params(class_weight={"Rare": 3}).fit(X, y)


def supplied(raw, y):
    with torch.no_grad():
        return (raw - y) ** 2 / 2, raw - y, torch.ones_like(raw)


@pytest.mark.parametrize(
    ("kind", "y", "loss"),
    [
        ("Regressor", SKEWED, lambda raw, y: (raw - y) ** 2 / 2),
        ("Regressor", SKEWED * 1e-12, supplied),
        ("Regressor", np.stack([SKEWED, X[:, 1]], 1), lambda raw, y: (raw - y) ** 2 / 2),
        ("Classifier", SKEWED > 3000, lambda raw, y: functional.softplus(raw) - raw * y),
        (
            "Classifier",
            np.digitize(SKEWED, [2000, 5000]),
            torch.nn.CrossEntropyLoss(reduction="none"),
        ),
    ],
)
@pytest.mark.slow
def test_a_torch_function_trains_like_the_built_in_loss(kind, y, loss):
    make, weight = getattr(tabdet, "Boost" + kind), 1 + LEVEL
    models = [make(**cases.TREES, n_members=1, loss=each) for each in ("auto", loss)]
    expected, found = (cases.outputs(m.fit(X, y, sample_weight=weight), X) for m in models)
    assert (abs(found - expected) / expected.std(0)).max() < 1e-4


def test_a_function_may_have_its_own_link():
    loss = torch.nn.PoissonNLLLoss(reduction="none")
    model = tabdet.BoostRegressor(**SETTINGS, loss=loss, validation_fraction=None).fit(
        X[:, :1], SKEWED
    )
    np.testing.assert_allclose(np.exp(model.predict([[0], [1], [2]])), by_level(np.mean), rtol=0.02)


def test_a_loss_that_couples_groups_sees_them_whole_in_any_row_order():
    store, sizes = np.arange(len(X)) // 6, []

    def totals_only(raw, y, groups):
        sizes.extend(groups.bincount().tolist())
        return raw.new_zeros(int(groups.max()) + 1).index_add(0, groups, raw - y) ** 2

    # Only each store's total is right: its rows all carry the store's mean.
    y = np.repeat((LEVEL * 10.0).reshape(-1, 6).mean(1), 6)
    model = tabdet.BoostRegressor(**SETTINGS | {"learning_rate": 1.0}, loss=totals_only)
    first = model.fit(X[:, :1], y, groups=store).fingerprint_
    np.testing.assert_allclose(model.predict([[0], [1], [2]]), [0, 10, 20], atol=0.2)
    assert set(sizes) == {6}
    assert model.fit(X[::-1, :1], y[::-1], groups=store[::-1]).fingerprint_ == first
    with pytest.raises(ValueError, match="groups="):
        model.fit(X, y)


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        ("log_loss", "not for regression"),
        ("gamma", "positive"),
        ("mse", "loss must be"),
        (torch.nn.MSELoss(), "reduction='none'"),
        (lambda raw, y: y * 2, "from the raw scores"),
        (lambda raw, y: (raw - y, raw), r"\(losses, gradient, hessian\)"),
        (lambda raw, y: (raw * 0).sqrt(), "not finite"),
    ],
)
def test_unusable_losses_are_named(loss, message):
    with pytest.raises(ValueError, match=message):
        tabdet.BoostRegressor(**cases.TREES, loss=loss).fit(X, LEVEL)


def wrapped_auc(y, probabilities, weight):
    return metrics.roc_auc_score(y, probabilities[:, 1], sample_weight=weight)


def worst_miss(y, prediction, weight):
    return (y - prediction).abs().max()


@pytest.mark.parametrize(
    ("metric", "oracle", "best"),
    [
        ("rmse", metrics.root_mean_squared_error, min),
        ("mae", metrics.mean_absolute_error, min),
        ("mse", metrics.mean_squared_error, min),
        ("rmsle", metrics.root_mean_squared_log_error, min),
        (worst_miss, lambda y, p, sample_weight: metrics.max_error(y, p), min),
        ("accuracy", lambda y, p, **w: metrics.accuracy_score(y, p[:, 1] > 0.5, **w), max),
        ("auc", lambda y, p, **w: metrics.roc_auc_score(y, p[:, 1], **w), max),
        (wrapped_auc, lambda y, p, **w: metrics.roc_auc_score(y, p[:, 1], **w), max),
    ],
)
@pytest.mark.slow
def test_the_chosen_metric_decides_the_stop(metric, oracle, best):
    kind, y = (
        (tabdet.BoostRegressor, SKEWED) if best is min else (tabdet.BoostClassifier, SKEWED > 3000)
    )
    model, weight = kind(**SETTINGS, stopping_metric=metric, patience=5), 1 + LEVEL[5000:]
    model.fit(X[:5000], y[:5000], eval_set=(X[5000:], y[5000:], weight))
    scores = model.history_["valid_" + getattr(metric, "__name__", metric)]
    assert scores.index(best(scores)) + 1 == model.n_iter_[0] == len(scores) - 5
    assert best(scores) == pytest.approx(
        oracle(y[5000:], cases.outputs(model, X[5000:]), sample_weight=weight)
    )
    with pytest.raises(ValueError, match="stopping_metric"):
        model.set_params(stopping_metric="auc" if best is min else "rmse").fit(X, y)


@pytest.mark.slow
def test_a_metric_that_is_flat_at_first_does_not_end_the_fit():
    is_rare = X[:, 1] > np.quantile(X[:, 1], 0.98)
    settings = SETTINGS | {"learning_rate": 0.02, "patience": 5, "n_estimators": 100}
    model = tabdet.BoostClassifier(**settings, stopping_metric="f1").fit(X, is_rare)
    assert not any(model.history_["valid_f1"][:7]) and model.validation_scores_["f1"] > 0.5


@pytest.mark.parametrize("size", [1e-3, 1e6])
def test_a_function_without_curvature_learns_in_any_unit(size):
    model = tabdet.BoostRegressor(
        **SETTINGS | {"n_estimators": 30}, loss=lambda raw, y: (raw - y).abs()
    )
    assert model.fit(X[:600], X[:600, 1] * size).score(X, X[:, 1] * size) > 0.95


@pytest.mark.parametrize("loss", ["absolute_error", "huber"])
@pytest.mark.slow
def test_robust_losses_reach_targets_far_from_a_tight_majority(loss):
    y = 1000.0 * (LEVEL == 2) + X[:, 1] * 1e-3
    assert tabdet.BoostRegressor(**SETTINGS, loss=loss).fit(X, y).score(X, y) > 0.99


def test_spread_follows_exposure_beyond_the_training_range():
    exposure = np.random.default_rng(0).uniform(500, 2000, len(X))
    claims = np.random.default_rng(1).poisson(exposure * 0.05)
    model = tabdet.BoostRegressor(**SETTINGS, loss="poisson").fit(
        X, claims, offset=np.log(exposure)
    )
    mean, std = model.predict(PROBES, return_std=True, offset=np.log([1, 1e3, 1e6]))
    np.testing.assert_allclose(std, np.sqrt(mean), rtol=0.2)


def test_a_target_that_its_offset_explains_has_no_spread():
    model = tabdet.BoostRegressor(**cases.TREES).fit(X, LEVEL + 2.0, offset=LEVEL)
    np.testing.assert_allclose(model.predict_interval(PROBES), 2, atol=1e-6)


@pytest.mark.parametrize(
    "loss",
    [
        lambda raw, y: (raw.clamp(min=0).log1p() - y.log1p()) ** 2,
        lambda raw, y: (raw.relu() - y) ** 2,
        lambda raw, y: raw - y * raw.log(),
    ],
)
@pytest.mark.slow
def test_a_function_that_is_flat_or_undefined_below_zero(loss):
    y = 100.0 + 10 * LEVEL
    model = tabdet.BoostRegressor(**SETTINGS | {"n_estimators": 40}, loss=loss).fit(X, y)
    np.testing.assert_allclose(model.predict(PROBES), [100, 110, 120], rtol=0.01)
