import signal
from concurrent.futures import ThreadPoolExecutor

import lightning.pytorch as pl
import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch import callbacks
from lightning.pytorch.loggers import CSVLogger
from sklearn.metrics import accuracy_score, log_loss, roc_auc_score, root_mean_squared_error

import tabdet
from tabdet.verify import checks
from tests import cases
from tests.processes import run_python

every_family = pytest.mark.parametrize(
    "name", ["boost-binary", "tabnet-multiclass", "soft-features"]
)


def without_verbose(settings):
    return {name: value for name, value in settings.items() if name != "verbose"}


def train(module, n_classes, **arguments):
    X, signal, weight = cases.table()
    data = tabdet.TableDataModule(X, cases.labels(signal, n_classes), sample_weight=weight)
    tabdet.Trainer(enable_progress_bar=False, **arguments).fit(module, data)
    return module.fitted


def test_lightning_and_estimators_are_one_path():
    recorded, network = checks.recorded(), without_verbose(cases.NETWORK)
    module = tabdet.BoostModule("classification", n_members=1, **without_verbose(cases.TREES))
    for _ in range(2):
        assert train(module, 2).fingerprint == recorded["boost-binary"]["fingerprint"]
    pretrained = train(tabdet.PretrainModule(**network), 2)
    module = tabdet.TabNetModule("classification", pretrained=pretrained, n_members=2, **network)
    assert train(module, 2).fingerprint == recorded["tabnet-fine-tuned"]["fingerprint"]
    settings = without_verbose(cases.MODELS["soft-features"].settings)
    module = tabdet.SoftForestModule("classification", **settings)
    assert train(module, 3).fingerprint == recorded["soft-features"]["fingerprint"]


def test_max_steps_counts_rounds_and_batches():
    module = tabdet.BoostModule("classification", validation_fraction=None)
    assert train(module, 2, max_steps=13).n_iter == [13]
    fits = [train(tabdet.TabNetModule("classification"), 2, max_steps=n) for n in (2, 3)]
    assert fits[0].fingerprint != fits[1].fingerprint


class Spy(pl.Callback):
    def __init__(self):
        self.steps, self.deterministic = [], None

    def on_train_batch_end(self, trainer, *args):
        self.steps.append(trainer.global_step)
        self.deterministic = torch.are_deterministic_algorithms_enabled()


@pytest.mark.parametrize(("name", "n_steps"), [("boost-binary", 6), ("tabnet-multiclass", 8)])
def test_callbacks_see_every_step_and_change_nothing(name, n_steps):
    given = [Spy()]
    model = cases.fit(name, callbacks=given)
    assert len(given) == 1 and given[0].deterministic
    assert given[0].steps == list(range(1, n_steps + 1))
    assert model.fingerprint_ == checks.recorded()[name]["fingerprint"]


@pytest.mark.parametrize("name", ["boost-binary", "tabnet-regressor"])
def test_logged_scores_are_the_models_own(name, tmp_path):
    logger = CSVLogger(tmp_path)
    model, X, y, _ = cases.case(name, n_members=1, patience=None, logger=logger)
    model.fit(X[:300], y[:300], eval_set={"first": (X[:50], y[:50]), "last": (X[300:], y[300:])})
    logged = pd.read_csv(f"{logger.log_dir}/metrics.csv").iloc[-1]
    X, y = X[300:], y[300:]
    if name == "boost-binary":
        assert model.validation_scores_["loss"] == pytest.approx(
            log_loss(y, model.predict_proba(X))
        )
        p = cases.uncalibrated(model).predict_proba(X)
        assert logged["last_loss"] == pytest.approx(log_loss(y, p))
        assert logged["last_accuracy"] == pytest.approx(accuracy_score(y, model.predict(X)))
        assert logged["last_auc"] == pytest.approx(roc_auc_score(y, model.predict_proba(X)[:, 1]))
    else:
        assert logged["last_rmse"] == pytest.approx(root_mean_squared_error(y, model.predict(X)))
        assert logged["last_loss"] == pytest.approx(logged["last_rmse"] ** 2, rel=1e-5)
    assert list(model.history_) == ["train_loss", "first_loss", "last_loss"]


def test_lightning_early_stopping_and_checkpoints(tmp_path):
    checkpoints = callbacks.ModelCheckpoint(tmp_path, monitor="valid_loss")
    stopper = callbacks.EarlyStopping("valid_loss", stopping_threshold=0.4)
    model = cases.fit("boost-binary", n_estimators=500, callbacks=[checkpoints, stopper])
    assert len(model.history_["valid_loss"]) == 10
    assert (
        model.fingerprint_
        == cases.fit("boost-binary", n_estimators=500, callbacks=stopper).fingerprint_
    )
    state = torch.load(checkpoints.best_model_path, weights_only=True)["state_dict"]
    assert torch.equal(state["model.value"], model.module_.value)


def test_a_stopper_forgets_earlier_fits():
    stopper = callbacks.EarlyStopping("valid_loss", patience=1)
    fits = [
        cases.fit("boost-binary", n_estimators=99, learning_rate=0.05, callbacks=stopper)
        for _ in range(2)
    ]
    assert fits[0].n_iter_ == fits[1].n_iter_ > 10


@every_family
def test_learning_rate_monitor(name, tmp_path):
    monitor = callbacks.LearningRateMonitor(log_momentum=True, log_weight_decay=True)
    cases.fit(name, callbacks=monitor, logger=CSVLogger(tmp_path), learning_rate=0.02)
    assert {rate for rates in monitor.lrs.values() for rate in rates} == {0.02}


def test_a_trainer_serves_one_fit():
    X, y, _ = cases.table()
    trainer, module = (
        tabdet.Trainer(enable_progress_bar=False),
        tabdet.BoostModule("regression", n_estimators=1),
    )
    trainer.fit(module, tabdet.TableDataModule(X, y))
    with pytest.raises(ValueError, match="make a new one"):
        trainer.fit(module, tabdet.TableDataModule(X, y))


class Terminate(pl.Callback):
    def on_train_batch_end(self, *args):
        signal.raise_signal(signal.SIGTERM)


def test_sigterm_is_not_a_success():
    with pytest.raises(SystemExit) as stop:
        cases.fit("boost-binary", callbacks=Terminate())
    assert stop.value.code == 143


class Interrupt(pl.Callback):
    def on_train_batch_end(self, *args):
        raise KeyboardInterrupt


@every_family
def test_ctrl_c_is_a_keyboard_interrupt_and_loses_nothing(name):
    model, X, y, _ = cases.case(name)
    before, handler = model.fit(X, y).fingerprint_, signal.getsignal(signal.SIGINT)
    model.set_params(callbacks=[Interrupt()])
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    with ThreadPoolExecutor(1) as pool:
        assert isinstance(pool.submit(model.fit, X, y).exception(), KeyboardInterrupt)
    assert model.fingerprint_ == before and signal.getsignal(signal.SIGINT) == handler


@every_family
def test_one_progress_bar(name, capfd):
    cases.fit(name, verbose=1)
    out, err = capfd.readouterr()
    assert out == "" and err.count("\n") == 1
    assert "100%" in err and "<00:00" in err and "valid_loss=" in err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"precision": "bf16-mixed"}, "precision"),
        ({"precision": "64-true"}, "precision"),
        ({"accumulate_grad_batches": 2}, "accumulation"),
        ({"gradient_clip_val": 1.0}, "clipping"),
        ({"callbacks": callbacks.StochasticWeightAveraging(0.1)}, "StochasticWeightAveraging"),
        ({"min_epochs": 3}, "min_epochs"),
        ({"devices": 2, "strategy": "ddp"}, "no strategy"),
    ],
)
def test_options_that_would_change_the_bits_are_refused(arguments, message):
    with pytest.raises(Exception, match=message):
        train(tabdet.TabNetModule("classification", max_epochs=1), 2, **arguments)


def test_a_time_limit_is_warned_about():
    with pytest.warns(UserWarning, match="max_time"):
        train(tabdet.BoostModule("classification", n_estimators=1), 2, max_time="00:00:10:00")


class Noise(torch.utils.data.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        return np.random.random()


class Collector(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.seen = []

    def training_step(self, batch, index):
        self.seen.append(batch.item())

    def configure_optimizers(self):
        return None


@pytest.mark.filterwarnings("ignore")
def test_the_seed_that_waits_for_cuda_is_left_alone(monkeypatch):
    seeds = []
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: False)
    monkeypatch.setattr(torch.cuda, "manual_seed_all", seeds.append)
    cases.fit("boost-binary", callbacks=[Spy()])
    assert not seeds


def test_loader_workers_of_a_users_own_module_are_seeded():
    def collect(seed):
        module, loader = Collector(), torch.utils.data.DataLoader(Noise(), num_workers=2)
        tabdet.Trainer(max_epochs=1, seed=seed, enable_progress_bar=False).fit(module, loader)
        return module.seen

    first = collect(0)
    assert len(set(first)) == 4 and first == collect(0) != collect(1)


@pytest.mark.slow
def test_fits_are_silent_and_leave_the_process_as_it_was(tmp_path):
    script = """
import logging, os, pickle, random, signal, sys, warnings
import numpy, sklearn, torch

def state():
    return {
        "generators": pickle.dumps([random.getstate(), numpy.random.get_state()]),
        "torch generator": torch.get_rng_state().tolist(),
        "flags": [torch.are_deterministic_algorithms_enabled(), torch.is_grad_enabled(),
                  torch.utils.deterministic.fill_uninitialized_memory,
                  torch.backends.cudnn.benchmark],
        "threads": torch.get_num_threads(),
        "environment": dict(os.environ),
        "logging": [logging.root.level, list(logging.root.handlers)],
        "signals": [signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)],
        "folder": [os.getcwd(), os.listdir()],
    }

def check(before):
    assert state() == before, [name for name, now in state().items() if now != before[name]]

torch.backends.cudnn.benchmark = True
before = state()
from tests import cases
warnings.filterwarnings("ignore", "The fit reached its limit")
for name in cases.MODELS:
    cases.fit(name, n_jobs=3)
    check(before)

from lightning.pytorch import Callback
class Failing(Callback):
    def on_train_batch_end(self, *args):
        torch.rand(1), numpy.random.rand(), random.random()
        raise error

filters, level = list(warnings.filters), logging.getLogger("lightning.pytorch").level
for error in (RuntimeError, KeyboardInterrupt):
    try:
        cases.fit("tabnet-regressor", callbacks=[Failing()])
    except error:
        check(before)
    else:
        sys.exit("no error")
assert warnings.filters == filters and logging.getLogger("lightning.pytorch").level == level
"""
    result = run_python("-c", script, cwd=tmp_path)
    assert result.stdout + result.stderr == ""
