"""Users' code has torch's deterministic algorithms, whatever a fit in another thread does."""

import threading
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace

import lightning.pytorch as pl
import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback
from lightning.pytorch.loggers.logger import DummyLogger

import tabdet
from tabdet.exact.scatters import in_any_order
from tests import cases

QUICK = {"n_estimators": 1, "n_members": 1, "n_jobs": 1}


@contextmanager
def another_thread_scattering():
    is_inside, may_leave = threading.Event(), threading.Event()

    def scatter():
        with in_any_order(SimpleNamespace(is_cuda=True)):
            is_inside.set()
            may_leave.wait(60)

    (thread := threading.Thread(target=scatter)).start()
    try:
        assert is_inside.wait(60)
        yield
    finally:
        may_leave.set()
        thread.join()


def in_a_callback(look):
    cases.fit("boost-binary", callbacks=[LambdaCallback(on_train_start=look)], **QUICK)


def in_a_logger(look):
    logger = DummyLogger()
    logger.log_metrics = look
    cases.fit("boost-binary", logger=logger, **QUICK)


def squares(look, raw, y):
    look()
    return (raw - y) * (raw - y)


def in_a_loss(look):
    cases.fit("boost-regressor", loss=partial(squares, look), **QUICK)


def in_a_candidates_loss(look):
    own = tabdet.BoostRegressor(loss=partial(squares, look), **cases.TREES | {"n_estimators": 1})
    tabdet.BlendRegressor(estimators=[own], n_members=1, verbose=0).fit(*cases.table()[:2])


def in_a_subclass(look):
    module = type("Own", (tabdet.BoostModule,), {"on_fit_start": look, "__module__": __name__})
    data = tabdet.TableDataModule(*cases.table()[:2])
    trainer = tabdet.Trainer(max_steps=1, enable_progress_bar=False)
    trainer.fit(module("regression", n_estimators=1, validation_fraction=None), data)


def in_a_module(look):
    hooks = {"training_step": lambda *_: look(), "configure_optimizers": lambda self: None}
    with pytest.warns(UserWarning, match="returned `None`"):
        trainer = tabdet.Trainer(max_epochs=1, enable_progress_bar=False)
        trainer.fit(type("Own", (pl.LightningModule,), hooks)(), range(1))


@pytest.mark.parametrize(
    "fit", [in_a_callback, in_a_logger, in_a_loss, in_a_candidates_loss, in_a_subclass, in_a_module]
)
def test_a_users_code_is_deterministic(fit):
    seen = []

    def look(*_, **__):
        seen.append(torch.are_deterministic_algorithms_enabled())
        with another_thread_scattering():
            seen.append(torch.are_deterministic_algorithms_enabled())

    fit(look)
    assert seen and all(seen) and not torch.are_deterministic_algorithms_enabled()


def test_a_fit_without_any_lets_others_scatter_freely(monkeypatch):
    seen = []

    def look(self):
        with another_thread_scattering():
            seen.append(torch.are_deterministic_algorithms_enabled())

    monkeypatch.setattr(tabdet.BoostModule, "on_fit_start", look)
    cases.fit("boost-binary", **QUICK)
    assert seen == [False]
