"""Scripts as people write them for pytorch-tabnet."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import metrics
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import StratifiedKFold, cross_val_score
from torch.optim.lr_scheduler import OneCycleLR, ReduceLROnPlateau, StepLR

import tabdet
from tabdet import compat
from tests.promise.test_portable_operations import AnotherDevice

RNG = np.random.default_rng(0)
X = np.column_stack([RNG.normal(size=(900, 3)), RNG.integers(4, size=900)])
SIGNAL = X[:, 0] + X[:, 3] % 2
Y = (SIGNAL + RNG.normal(size=900) * 0.3 > 1).astype(int)
SMALL = {"n_d": 8, "n_a": 8, "verbose": 0}
VALID = [(X[700:], Y[700:])]


@pytest.fixture(autouse=True)
def nothing_was_said(monkeypatch):
    monkeypatch.setattr(compat.translation, "_already_named", set())


def usual_script(order, n_epochs):
    unsupervised = compat.TabNetPretrainer(
        optimizer_fn=torch.optim.Adam, optimizer_params={"lr": 2e-2}, mask_type="entmax", **SMALL
    )
    unsupervised.fit(X_train=X[order], eval_set=[X[700:]], pretraining_ratio=0.8, max_epochs=2)
    model = compat.TabNetClassifier(
        optimizer_fn=torch.optim.AdamW,
        scheduler_fn=StepLR,
        scheduler_params={"step_size": 2, "gamma": 0.9},
        mask_type="sparsemax",
        verbose=0,
    )
    folds = list(StratifiedKFold(2).split(X, Y))
    for train, valid in [*folds, folds[0]]:
        train = order[np.isin(order, train)]
        model.fit(
            X_train=X[train],
            y_train=Y[train],
            eval_set=[(X[train], Y[train]), (X[valid], Y[valid])],
            eval_name=["train", "valid"],
            eval_metric=["auc", "accuracy"],
            max_epochs=n_epochs,
            num_workers=2,
            loss_fn=None,
            from_unsupervised=unsupervised,
        )
        yield model, valid


@pytest.mark.slow
def test_the_usual_script():
    fingerprints = []
    with pytest.warns(UserWarning) as said:
        for model, valid in usual_script(np.arange(900), 12):
            history, best = model.history, model.best_epoch
            auc = metrics.roc_auc_score(Y[valid], model.predict_proba(X[valid])[:, 1])
            assert history["valid_auc"][best] == pytest.approx(auc) and auc > 0.9
            assert model.best_cost == max(history["valid_accuracy"])
            assert history["lr"][:3] == pytest.approx([0.02, 0.02, 0.018])
            assert {"loss", "train_auc"} < set(pd.DataFrame(history.history))
            fingerprints.append(model.estimator_.fingerprint_)
    assert fingerprints[0] == fingerprints[2] != fingerprints[1]
    messages = [str(each.message) for each in said]
    assert sum("num_workers" in each for each in messages) == 1
    assert any("mask_type is 'sparsemax'" in each for each in messages)
    model.fit(X, Y, max_epochs=1, warm_start=True)
    assert model.estimator_.settings_["mask_type"] == "entmax"


def test_a_cycle_counted_in_the_peers_batches_spans_the_fit():
    cycle = {"is_batch_level": True, "max_lr": 0.05, "steps_per_epoch": 1, "epochs": 10}
    model = compat.TabNetClassifier(scheduler_fn=OneCycleLR, scheduler_params=cycle, **SMALL)
    assert np.argmax(model.fit(X, Y, max_epochs=10).history["lr"]) == 2


def test_a_callback_cannot_predict_with_the_last_fit():
    class Peek(compat.Callback):
        def on_epoch_end(self, epoch, logs=None):
            self.trainer.predict(X)

    model = compat.TabNetClassifier(**SMALL).fit(X, Y, max_epochs=1)
    before = model.predict_proba(X)
    with pytest.raises(NotFittedError):
        model.fit(X, 1 - Y, max_epochs=1, callbacks=[Peek()])
    assert np.array_equal(model.predict_proba(X), before)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.slow
def test_the_usual_script_gets_the_promise(monkeypatch):
    expected = next(usual_script(np.arange(900), 3))[0].estimator_.fingerprint_
    monkeypatch.setenv("TABDET_KERNELS", "torch")
    with AnotherDevice():
        assert next(usual_script(np.arange(900)[::-1], 3))[0].estimator_.fingerprint_ == expected


def test_categories_augmentation_explanations_and_files(tmp_path):
    cycle = {"is_batch_level": True, "max_lr": 0.05, "steps_per_epoch": 700 // 128, "epochs": 8}
    model = compat.TabNetClassifier(
        cat_idxs=[3],
        cat_dims=[4],
        cat_emb_dim=[2],
        grouped_features=[[1, 2]],
        lambda_sparse=1e-3,
        optimizer_params={"lr": 0.03},
        scheduler_fn=OneCycleLR,
        scheduler_params=cycle,
        **SMALL,
    )
    with pytest.warns(UserWarning, match="virtual_batch_size .*drop_last .*cat_dims"):
        model.fit(
            *(X[:700], Y[:700], VALID),
            max_epochs=8,
            batch_size=128,
            virtual_batch_size=64,
            drop_last=False,
            weights=1,
            augmentations=compat.ClassificationSMOTE(p=0.2),
        )
    assert model.best_cost == max(model.history["val_0_auc"]) > 0.9 and cycle["is_batch_level"]
    assert model.estimator_.settings_["mixing"] == 0.2 and model.preds_mapper == {"0": 0, "1": 1}
    shares, masks = model.explain(X)
    assert shares.shape == masks[1].shape == X.shape and len(model.feature_importances_) == 4

    loaded = compat.TabNetClassifier(verbose=0)
    with pytest.warns(UserWarning, match="scheduler"):
        loaded.load_model(model.save_model(tmp_path / "models/census"))
    assert np.array_equal(loaded.predict(X), model.predict(X)) and loaded.history == model.history
    loaded.fit(X[:700], Y[:700], VALID, max_epochs=1, warm_start=True)
    for name in ("learning_rate", "weight_decay", "lambda_sparse"):
        assert loaded.estimator_.settings_[name] == model.estimator_.settings_[name]
    auc = metrics.roc_auc_score(Y[700:], loaded.predict_proba(X[700:])[:, 1])
    assert auc > model.best_cost - 1e-9 and loaded.best_cost == pytest.approx(auc)
    with pytest.raises(ValueError, match="holds a TabNetClassifier"), pytest.warns(UserWarning):
        compat.TabNetRegressor().load_model(tmp_path / "models/census.zip")


class Gini(compat.Metric):
    def __init__(self):
        self._name, self._maximize = "gini", True

    def __call__(self, y_true, y_score):
        return 2 * metrics.roc_auc_score(y_true, y_score[:, 1]) - 1


class StopAfterThree(compat.Callback):
    def on_epoch_end(self, epoch, logs=None):
        self.last = epoch, logs
        self.trainer._stop_training = epoch == 2


@pytest.mark.parametrize("weights", [0, {0: 1, 1: 2}])
def test_own_metric_loss_optimiser_and_callback(weights):
    stopper = StopAfterThree()
    model = compat.TabNetClassifier(
        optimizer_fn=torch.optim.RMSprop,
        scheduler_fn=ReduceLROnPlateau,
        scheduler_params={"mode": "max"},
        clip_value=1,
        **SMALL,
    )
    loss = torch.nn.CrossEntropyLoss(weight=torch.tensor([1.0, 3.0]), label_smoothing=0.1)
    model.fit(X[:700], Y[:700], VALID, None, ["logloss", Gini], loss, weights, callbacks=[stopper])
    gini = model.history["val_0_gini"]
    assert len(gini) == len(model.history["val_0_logloss"]) == 3
    assert stopper.last[0] == 2 and stopper.last[1]["val_0_gini"] == gini[-1]
    assert max(gini) == pytest.approx(Gini()(Y[700:], model.predict_proba(X[700:])))
    assert max(gini) > 0.6
    assert np.array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))


@pytest.mark.parametrize("loss", [None, torch.nn.L1Loss()])
@pytest.mark.slow
def test_regression(loss):
    y = np.column_stack([SIGNAL, X[:, 1]])
    model = compat.TabNetRegressor(**SMALL)
    model.fit(X[:700], y[:700], [(X[700:], y[700:])], loss_fn=loss, max_epochs=25)
    error = metrics.mean_squared_error(y[700:], model.predict(X[700:]))
    assert model.best_cost == pytest.approx(error) and error < 0.3


@pytest.mark.slow
def test_several_tasks():
    y = np.column_stack([Y, X[:, 3]]).astype(int)
    model = compat.TabNetMultiTaskClassifier(**SMALL)
    losses = [torch.nn.functional.cross_entropy, torch.nn.MultiMarginLoss()]
    model.fit(X[:700], y[:700], [(X[700:], y[700:])], loss_fn=losses, max_epochs=25)
    assert np.mean(np.transpose(model.predict(X)) == y) > 0.75
    assert model.best_cost == min(model.history["val_0_logloss"])


def test_pretrainer_reconstructs():
    model = compat.TabNetPretrainer(**SMALL).fit(X[:700], [X[700:]], max_epochs=40)
    reconstructed, given = model.predict(X)
    assert np.array_equal(given, X) and np.mean((reconstructed - X) ** 2) < 0.5
    assert model.best_cost == min(model.history["val_0_unsup_loss_numpy"])
    assert isinstance(model.network, tabdet.nn.TabNet)


def test_works_inside_scikit_learn():
    scores = cross_val_score(
        compat.TabNetClassifier(**SMALL), X, Y, cv=2, params={"max_epochs": 15}
    )
    assert scores.min() > 0.75


def test_mistakes_are_named():
    model = compat.TabNetRegressor(**SMALL)
    with pytest.raises(TypeError, match="max_epoch'"):
        model.fit(X, SIGNAL, max_epoch=3)
    with pytest.raises(ValueError, match="weights must be"):
        model.fit(X, SIGNAL, weights=1)
    with pytest.raises(ValueError, match="eval_name"):
        model.fit(X, SIGNAL, VALID, ["a", "b"])
