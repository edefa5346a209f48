from itertools import combinations
from math import factorial

import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback
from numpy.testing import assert_allclose
from sklearn.base import clone

import tabdet
from tests import cases

ONE = cases.SOFT | {"n_members": 1}


def smooth(n_rows, seed):
    X = cases.pseudo_random(n_rows, 3, seed)
    return X, np.sin(3 * X[:, 0] + X[:, 1]) + X[:, 2] * X[:, 1]


def source_of(model):
    """Boosting with the settings that made the model's trees."""
    used = model.settings_
    own = {name: used[name] for name in tabdet.BoostRegressor().get_params() if name in used}
    return tabdet.BoostRegressor(**own | {"learning_rate": used["boosting_rate"], "verbose": 0})


@pytest.mark.slow
def test_tuning_beats_the_source_forest_on_a_smooth_target():
    X, y = smooth(1500, 0)
    soft = tabdet.SoftForestRegressor(**ONE | {"n_estimators": 20, "max_epochs": 30}).fit(X, y)
    hard = source_of(soft).fit(X, y)
    assert 1 - soft.score(*smooth(1000, 1)) < 0.3 * (1 - hard.score(*smooth(1000, 1)))
    assert np.array_equal(soft.feature_importances_, hard.feature_importances_)


@pytest.mark.parametrize("max_subset_levels", [2, 32])
@pytest.mark.slow
def test_the_untouched_forest_is_kept_if_tuning_only_harms(max_subset_levels):
    model, X, y, _ = cases.case("soft-regressor", learning_rate=30.0, n_members=2)
    soft = model.set_params(max_subset_levels=max_subset_levels).fit(X, y)
    hard = source_of(soft).fit(X, y)
    assert not soft.n_iter_.any() and soft.validation_scores_ == hard.validation_scores_
    assert np.array_equal(cases.all_outputs(soft, X), cases.all_outputs(hard, X))
    soft.set_params(warm_start=True, learning_rate=0.02, max_epochs=10).fit(X, y)
    assert (
        soft.module_.widths.any()
        and soft.validation_scores_["loss"] < hard.validation_scores_["loss"]
    )


def test_identifiers_do_not_leak_the_target_into_tuning():
    y = cases.pseudo_random(1000, 1)[:, 0]
    X = np.arange(1000.0)[:, None] // 2
    settings = ONE | {"validation_fraction": None, "max_epochs": 20, "categorical_features": [0]}
    model = tabdet.SoftForestRegressor(**settings).fit(X, y)
    assert model.history_["train_loss"][-1] > 0.8 * model.history_["train_loss"][0]


def test_patience_has_no_say_in_the_trees():
    fits = [
        cases.fit("soft-regressor", n_estimators=300, boosting_rate=1, patience=p)
        for p in (None, 5)
    ]
    assert fits[0].module_._source.n_rounds == fits[1].module_._source.n_rounds < [300]


def test_a_warm_start_keeps_the_trees():
    model, X, y, _ = cases.case("soft-regressor", warm_start=True)
    with pytest.raises(ValueError, match="n_estimators is 9"):
        model.fit(X, y).set_params(n_estimators=9).fit(X, y)


def test_shap_values_equal_their_definition():
    X, y = smooth(400, 0)
    model = tabdet.SoftForestRegressor(**ONE | {"n_estimators": 3, "n_pairs": 2}).fit(X, y)
    soft, X = model.module_, X[:10]
    forest, openings = soft._with_learnt_leaves(), soft._openings(torch.tensor(X))
    assert ((openings > 0) & (openings < 1)).any()

    def worth(known, node):
        left = int(forest.left[node])
        if left == node:
            return forest.value[node].expand(len(X))
        is_known = set(forest.binner.features.sources[forest.feature[node]].tolist()) <= set(known)
        right = openings[node] if is_known else forest.count[left + 1].double() / forest.count[node]
        return (1 - right) * worth(known, left) + right * worth(known, left + 1)

    expected = np.zeros(X.shape)
    for column in range(3):
        for size in range(3):
            for known in combinations({0, 1, 2} - {column}, size):
                gains = sum(
                    worth((*known, column), r) - worth(known, r) for r in forest.root.tolist()
                )
                expected[:, column] += (
                    (gains * forest.unit).numpy() * factorial(size) * factorial(2 - size) / 6
                )
    assert_allclose(model.explain(X), expected, atol=1e-12)
    assert_allclose(expected.sum(1) + model.expected_value_, model.predict(X), atol=1e-9)


def test_shap_values_add_up_for_classes_and_members():
    model, X = cases.fit("soft-features"), cases.table()[0]
    logits = torch.tensor(model.explain(X).sum(1) + model.expected_value_)
    assert_allclose(logits.softmax(1), model.predict_proba(X), atol=1e-9)


def test_tuning_stops_on_a_plateau_also_after_a_crash(tmp_path):
    X, noise = cases.pseudo_random(600, 3), cases.pseudo_random(600, 1, 1)[:, 0]
    y = X[:, 0] + 3 * noise
    settings = {"n_members": 1, "n_estimators": 5, "batch_size": 64, "verbose": 0}
    model = tabdet.SoftForestRegressor(**settings, learning_rate=1e-4).fit(X, y)
    patience, history = model.settings_["patience"], model.history_
    assert len(history["valid_loss"]) < patience / 2
    patient = clone(model).set_params(patience=patience, max_epochs=patience).fit(X, y)
    assert len(patient.history_["valid_loss"]) == patience

    def crash(trainer, *_):
        assert trainer.global_step < 30

    model.set_params(checkpoint_dir=tmp_path)
    with pytest.raises(AssertionError):
        clone(model).set_params(callbacks=[LambdaCallback(on_train_batch_end=crash)]).fit(X, y)
    assert model.fit(X, y).history_ == history
