"""What a TabNet offers beyond its defaults, end to end."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from torch.nn import functional
from torch.optim import lr_scheduler

import tabdet
from tabdet.exact import rng
from tabdet.learning.batches import Batches
from tabdet.tabnet.augmentation import Mixup, resampled
from tests import cases

pytestmark = pytest.mark.usefixtures("one_thread")

SMALL = {"n_d": 12, "n_a": 4, "n_members": 1, "batch_size": 128, "max_epochs": 20, "verbose": 0}
RNG = np.random.default_rng(0)
X = RNG.normal(size=(2000, 4))
LEVEL = (X[:, 0] > 0).astype(int)
SKEWED = RNG.gamma(2, 1 + 2 * LEVEL) * 1000
PROBES = X[:200][abs(X[:200, 0]) > 0.5]


def regressor(**settings):
    return tabdet.TabNetRegressor(**SMALL | settings)


def classifier(**settings):
    return tabdet.TabNetClassifier(**SMALL | settings)


@pytest.mark.parametrize(
    ("settings", "statistic"),
    [
        ({"loss": "absolute_error"}, np.median),
        ({"loss": "quantile", "quantile": 0.9}, partial(np.quantile, q=0.9)),
        ({"loss": "gamma"}, np.mean),
        ({"loss": lambda raw, y: (raw - y).abs()}, np.median),
    ],
)
@pytest.mark.slow
def test_a_loss_estimates_its_statistic(settings, statistic):
    predicted = regressor(**settings).fit(X, SKEWED).predict(PROBES)
    for level in (0, 1):
        own = predicted[(PROBES[:, 0] > 0) == level].mean()
        assert own == pytest.approx(statistic(SKEWED[level == LEVEL]), rel=0.12)


@pytest.mark.parametrize("size", [1e-12, 1e12])
@pytest.mark.slow
def test_a_function_learns_in_any_unit(size):
    model = regressor(loss=lambda raw, y: (raw - y) ** 2, max_epochs=8)
    assert model.fit(X, X[:, 1] * size).score(X, X[:, 1] * size) > 0.97


def test_a_function_trains_like_the_built_in_loss():
    y = LEVEL + (X[:, 1] > 0)
    own = classifier(loss=partial(functional.cross_entropy, reduction="none"), max_epochs=2)
    expected = classifier(max_epochs=2).fit(X, y).predict_proba(X)
    np.testing.assert_allclose(own.fit(X, y).predict_proba(X), expected, atol=0.01)


def test_a_loss_over_groups_is_refused():
    with pytest.raises(ValueError, match="takes groups"):
        regressor(loss=lambda raw, y, groups: raw - y).fit(X, SKEWED, groups=LEVEL)


@pytest.mark.parametrize(("choice", "chance"), [("balanced", 0.5), ({True: 3}, 3 / 7)])
def test_class_weights_move_the_probabilities(choice, chance):
    y = np.arange(len(X)) % 5 == 0
    model = classifier(class_weight=choice, max_epochs=3).fit(X, y)
    assert model.predict_proba(X)[:, 1].mean() == pytest.approx(chance, abs=0.05)


def test_metrics_are_recorded_for_every_named_set():
    def recall(y, probabilities, weight):
        return (probabilities.argmax(1) == 1)[y == 1].double().mean()

    recall.higher_is_better = True
    y, names = X[:, 0] + X[:, 3] * X[:, 2] > 1, ["log_loss", "balanced_accuracy", "auc"]
    sets = {"north": (X[1500:1700], y[1500:1700]), "south": (X[1700:], y[1700:])}
    model = classifier(metrics=names, stopping_metric=recall, max_epochs=6)
    history = model.fit(X[:1500], y[:1500], eval_set=sets).history_
    best = model.n_iter_[0] - 1
    assert best == np.argmax(history["south_recall"])
    for name, (rows, truth) in sets.items():
        p = cases.uncalibrated(model).predict_proba(rows)[:, 1]
        expected = (
            metrics.log_loss(truth, p),
            metrics.balanced_accuracy_score(truth, p > 0.5),
            metrics.roc_auc_score(truth, p),
        )
        assert [history[f"{name}_{each}"][best] for each in names] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"metrics": ["auc"]}, "'auc' in metrics"),
        ({"metrics": "rmse"}, "metrics must be a list"),
        ({"metrics": [lambda *_: 0, lambda *_: 1]}, "two scores named 'metric'"),
        ({"grouped_features": [[0, 1], [1, 2]]}, "column 1 more than once"),
        ({"grouped_features": [[0, 9]]}, "grouped_features holds 9"),
        ({"grouped_features": [0, 1]}, "grouped_features must be"),
        ({"optimizer": partial(torch.optim.SGD, lr=0.5)}, "as learning_rate"),
        ({"betas": (0.9,)}, "betas must be"),
        ({"optimizer": lambda parameters, lr: None}, "not a torch optimiser"),
        ({"scheduler": lambda optimizer: 3}, "not a torch scheduler"),
        ({"scheduler": lr_scheduler.ReduceLROnPlateau, "scheduler_interval": "step"}, "epoch"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        regressor(**settings).fit(X, SKEWED)


def test_a_stock_optimiser_learns():
    model = regressor(optimizer=partial(torch.optim.SGD, momentum=0.9), learning_rate=0.03)
    assert model.set_params(max_epochs=8).fit(X, X[:, 1]).score(X, X[:, 1]) > 0.97


@pytest.mark.parametrize(
    ("scheduler", "interval", "rates"),
    [
        (partial(lr_scheduler.StepLR, step_size=2, gamma=0.5), "epoch", [1, 1, 0.5, 0.5]),
        (partial(lr_scheduler.ExponentialLR, gamma=0.5), "step", 0.5 ** np.array([1, 3, 5, 7])),
        ("cosine", "epoch", (1 + np.cos(np.arange(4) * np.pi / 4)) / 2),
        ("cosine", "step", (1 + np.cos(np.array([1, 3, 5, 7]) * np.pi / 8)) / 2),
        (
            partial(lr_scheduler.ReduceLROnPlateau, patience=0, threshold=0.99),
            "epoch",
            [1, 1, 0.1, 0.01],
        ),
    ],
)
def test_schedulers_set_the_rate(scheduler, interval, rates):
    model = regressor(scheduler=scheduler, scheduler_interval=interval, max_epochs=4)
    model.set_params(learning_rate=0.01, validation_fraction=None).fit(X[:256], SKEWED[:256])
    assert model.history_["learning_rate"] == pytest.approx(0.01 * np.array(rates))


def test_a_cycle_that_was_counted_short_stays_at_its_end():
    cycle = partial(lr_scheduler.OneCycleLR, max_lr=0.01, total_steps=5)
    model = regressor(scheduler=cycle, scheduler_interval="step", max_epochs=2).fit(X, SKEWED)
    assert model.history_["learning_rate"] == pytest.approx([4e-8] * 2)


def test_a_group_shares_one_weight():
    frame = pd.DataFrame(X, columns=list("abcd"))
    by_name = classifier(grouped_features=[["c", "a"]], max_epochs=10).fit(frame, LEVEL)
    masks = by_name.masks(frame)
    assert masks.shape == (len(X), 2, 4) and np.array_equal(masks[..., 0], masks[..., 2])
    np.testing.assert_allclose(masks.sum(2), 1, atol=1e-6)
    assert by_name.feature_importances_[[0, 2]].sum() > 0.7
    by_position = classifier(grouped_features=[(0, 2), [1]], max_epochs=10).fit(X, LEVEL)
    assert by_position.fingerprint_ == by_name.fingerprint_


def test_masks_follow_the_columns_of_a_mixed_table():
    frame, signal, _ = cases.table(2000)
    model = regressor(n_steps=1).fit(frame, signal)
    np.testing.assert_allclose(model.masks(frame)[:, 0], model.explain(frame), atol=1e-6)
    assert set(frame.columns[model.feature_importances_.argsort()[:2]]) == {"day", "flag"}


@pytest.mark.slow
def test_masks_switch_columns_row_by_row():
    rows = np.random.default_rng(1).normal(size=(4000, 5))
    left = rows[:, 4] < 0
    model = regressor(max_epochs=30).fit(rows, np.where(left, rows[:, 0], rows[:, 1] ** 2))
    shares = model.explain(rows)
    assert np.mean((shares[:, 0] > shares[:, 1]) == left) > 0.85 and shares[:, 2:4].mean() < 0.05


def test_a_network_can_lead_a_pipeline():
    y = X[:, 0] * X[:, 1] > 0
    pipeline = make_pipeline(classifier(), LogisticRegression()).fit(X, y)
    assert pipeline.score(X, y) > 0.9
    assert len(pipeline[0].get_feature_names_out()) == pipeline[0].transform(X).shape[1] == 12


def donors_among(is_donor):
    batches = Batches(torch.arange(len(is_donor)), [is_donor.flip(0), is_donor], 1, 0)
    return lambda words: batches.random_rows([1], words[None])[0]


def test_mixing_blends_numbers_and_picks_categories():
    table = torch.tensor(np.column_stack([np.arange(20_000)] * 3), dtype=torch.float64)
    table[::2, 2], rows = torch.nan, torch.arange(20_000)
    blend = Mixup.draw(rng.mix(rows), donors_among(rows < 5000), 0.4)
    mixed = blend.inputs(
        table, table[blend.partners], torch.tensor([False, True, False]), torch.arange(3)
    )
    chosen = blend.shares > 0
    assert chosen.double().mean() == pytest.approx(0.4, abs=0.01) and blend.partners.max() < 5000
    assert stats.kstest(blend.shares[chosen] * 2, stats.beta(0.5, 0.5).cdf).pvalue > 0.01
    torch.testing.assert_close(mixed[:, 0], rows + blend.shares * (blend.partners - rows))
    assert ((mixed[:, 1] == rows) | (mixed[:, 1] == blend.partners)).all()
    assert (mixed[:, 1] != rows).double().mean() == pytest.approx(0.1, abs=0.01)
    assert mixed[:, 2].isnan().double().mean() == pytest.approx(0.5, abs=0.01)


def test_mixing_blends_targets_too():
    """Were they left alone, a straight line would be learnt too shallow or too steep."""
    model = regressor(mixing=1.0, dropout=0.0, max_epochs=10).fit(X, X[:, 1])
    assert np.polyfit(X[:, 1], model.predict(X), 1)[0] == pytest.approx(1, abs=0.03)


def test_corruption_keeps_groups_together():
    rows = torch.arange(20_000)
    table = rows[:, None].repeat(1, 3).double()
    donors, groups = donors_among(rows >= 0), torch.tensor([0, 1, 0])
    cells = resampled(partial(table.gather, 0), rows, rng.mix(rows), donors, groups, 0.3, 0.25)
    assert torch.equal(cells[:, 0].nan_to_num(-1), cells[:, 2].nan_to_num(-1))
    assert (cells != table).double().mean() == pytest.approx(0.3, abs=0.01)
    assert cells.isnan().double().mean() == pytest.approx(0.075, abs=0.005)


@pytest.mark.slow
def test_native_arithmetic_scores_like_exact():
    y = X[:, 0] * X[:, 1] + X[:, 2]
    scores = [regressor(arithmetic=a).fit(X, y).score(X, y) for a in ("exact", "native")]
    assert min(scores) > 0.95 and abs(scores[0] - scores[1]) < 0.01


def test_a_loaded_model_trains_on_new_rows(tmp_path):
    y = np.exp(X[:, 0] * 0.5) + 1
    regressor(loss="gamma", max_epochs=1).fit(X[:300], y[:300]).save(tmp_path / "first")
    model = tabdet.load(tmp_path / "first")
    before = model.score(X, y)
    model.set_params(warm_start=True, loss="auto", max_epochs=10).fit(X[300:], y[300:])
    assert model.settings_["loss"] == "gamma" and model.score(X, y) > max(before, 0.9)


def test_the_sparsity_penalty_waits_for_columns_that_only_matter_together():
    cards = np.random.default_rng(0).integers(0, 13, (4000, 8)).astype(float)
    has_pair = (np.diff(np.sort(cards[:, :5])) == 0).any(1)
    model = classifier(max_epochs=12, lambda_sparse=0.5).fit(cards, has_pair)
    assert model.validation_scores_["loss"] < 0.6


def test_regularisation_relaxes_only_on_a_nearly_noiseless_target():
    def losses(y, **settings):
        return regressor(max_epochs=8, **settings).fit(X, y).history_["valid_loss"]

    smooth = X[:, 0] + np.sin(X[:, 1])
    assert losses(smooth)[-1] < 0.9 * losses(smooth, dropout=0.15)[-1]
    assert losses(SKEWED) == losses(SKEWED, dropout=0.15)
