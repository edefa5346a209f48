"""However a fit is broken off, the next one ends at the unbroken run's model."""

import errno
import multiprocessing
import os
import random
import shutil
import signal
import sys
import time
import warnings
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning.pytorch import Callback
from lightning.pytorch.callbacks import EarlyStopping

import tabdet
from tabdet.verify import checks
from tests import cases
from tests.processes import CAN_FORK

pytestmark = pytest.mark.filterwarnings("ignore:.*only checkpoints of other runs")
LONGER = {
    "boost-quantile": {"n_estimators": 40, "patience": 4},
    "boost-features": {"n_estimators": 12},
    "boost-forecast": {"n_estimators": 30, "patience": 3},
    "boost-ranker": {"n_estimators": 5, "patience": 2},
    "boost-survival": {"n_estimators": 5, "patience": 2},
    "tabnet-forecast": {"max_epochs": 4, "patience": 2},
    "tabnet-options": {"max_epochs": 6, "patience": 2},
    "tabnet-fine-tuned": {"max_epochs": 4},
    "soft-features": {"max_epochs": 4, "patience": 2},
}


class Crash(Exception):
    pass


class Counter(Callback):
    """Counts steps, and acts after one of them."""

    def __init__(self, at=None, action=None):
        self.at, self.action, self.steps = at, action, []

    def on_train_batch_end(self, trainer, *_):
        self.steps.append(trainer.global_step)
        if trainer.global_step == self.at:
            self.action()


def crash():
    raise Crash


def outcome(model):
    return checks.identify(model), model.history_, model.validation_scores_, list(model.n_iter_)


@pytest.mark.parametrize("name", LONGER)
@pytest.mark.slow
def test_after_every_step(name, tmp_path):
    whole = Counter()
    expected = outcome(cases.fit(name, callbacks=[whole], **LONGER[name]))
    for step in whole.steps[:: 1 + len(whole.steps) // 14]:
        with pytest.raises(Crash):
            cases.fit(
                name, checkpoint_dir=tmp_path, callbacks=[Counter(step, crash)], **LONGER[name]
            )
    last = Counter()
    assert (
        outcome(cases.fit(name, checkpoint_dir=tmp_path, callbacks=[last], **LONGER[name]))
        == expected
    )
    assert last.steps == whole.steps[step:]
    again = Counter()
    assert (
        outcome(cases.fit(name, checkpoint_dir=tmp_path, callbacks=[again], **LONGER[name]))
        == expected
    )
    assert not again.steps
    for path in tmp_path.glob("*/*"):
        assert torch.load(path, weights_only=True)["is_final"]


def fit_in_a_child(fit, is_ready, **options):
    if not CAN_FORK:
        fit()  # A fresh process must first load the kernels.
    is_ready.set()
    fit(**options)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("name", ["boost-quantile", "tabnet-fine-tuned", "soft-features"])
@pytest.mark.slow
def test_twenty_kills_at_random_moments(name, tmp_path):
    """A checkpoint is written at every step, so many a kill lands within a write."""
    fit = partial(cases.fit, name, n_jobs=1, **LONGER[name])
    expected, moments = outcome(fit()), random.Random(0)
    start = time.perf_counter()
    fit(checkpoint_dir=tmp_path / "timed", checkpoint_interval=0)
    duration, n_killed, attempt = time.perf_counter() - start, 0, 0
    context = multiprocessing.get_context("fork" if CAN_FORK else "spawn")
    killed = -(signal.SIGTERM if sys.platform == "win32" else signal.SIGKILL)
    while n_killed < 20:
        folder, attempt = tmp_path / str(attempt), attempt + 1
        for _ in range(4):
            options = {"checkpoint_dir": folder, "checkpoint_interval": 0}
            is_ready = context.Event()
            child = context.Process(target=fit_in_a_child, args=(fit, is_ready), kwargs=options)
            child.start()
            assert is_ready.wait(300)
            child.join(moments.uniform(0.1, 0.6) * duration)
            child.kill(), child.join()
            assert child.exitcode in (0, killed)
            n_killed += bool(child.exitcode)
        assert outcome(fit(checkpoint_dir=folder)) == expected


def test_ctrl_c_within_a_step_waits_for_its_end(tmp_path):
    def loss(raw, y):
        if raw.requires_grad and os.environ.pop("INTERRUPT", None):
            signal.raise_signal(signal.SIGINT)
        return (raw - y) * (raw - y)

    fit = partial(cases.fit, "tabnet-regressor", loss=loss)
    with pytest.raises(KeyboardInterrupt):
        fit(
            checkpoint_dir=tmp_path,
            callbacks=[Counter(4, lambda: os.environ.update(INTERRUPT="1"))],
        )
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    last = Counter()
    assert outcome(fit(checkpoint_dir=tmp_path, callbacks=[last])) == outcome(fit())
    assert last.steps[0] == 6


@pytest.mark.slow
def test_with_other_workers_and_other_kernels(tmp_path, monkeypatch):
    with pytest.raises(Crash):
        cases.fit(
            "boost-features", checkpoint_dir=tmp_path, n_workers=2, callbacks=[Counter(3, crash)]
        )
    monkeypatch.setenv("TABDET_KERNELS", "torch")
    last = Counter()
    model, X, y, weight = cases.case("boost-features", checkpoint_dir=tmp_path, callbacks=[last])
    model.fit(X[::-1], y[::-1], sample_weight=weight[::-1])
    assert checks.identify(model) == checks.recorded()["boost-features"] and last.steps == [4, 5, 6]


def test_a_stock_optimiser_and_scheduler(tmp_path):
    plateau = partial(
        torch.optim.lr_scheduler.ReduceLROnPlateau, patience=1, threshold=np.float64(0.9)
    )
    own = {"optimizer": torch.optim.RMSprop, "scheduler": plateau, "max_epochs": 6}
    fit = partial(cases.fit, "tabnet-regressor", **own)
    with pytest.raises(Crash):
        fit(checkpoint_dir=tmp_path, callbacks=[Counter(8, crash)])
    last = Counter()
    assert outcome(fit(checkpoint_dir=tmp_path, callbacks=[last])) == outcome(fit())
    assert last.steps[0] == 9


def test_a_scheduler_that_could_not_be_loaded_is_refused_at_once(tmp_path):
    def scheduler(optimizer):
        own = torch.optim.lr_scheduler.StepLR(optimizer, 1)
        own.note = Fraction(1, 3)
        return own

    with pytest.raises(ValueError, match="only tensors and plain values"):
        cases.fit("tabnet-regressor", scheduler=scheduler, checkpoint_dir=tmp_path)


@pytest.mark.parametrize("limit", [{"max_epochs": 3}, {"max_steps": 25}, {}])
@pytest.mark.parametrize("step", [10, 13])
@pytest.mark.slow
def test_the_trainers_limits_count_from_the_first_attempt(limit, step, tmp_path):
    def fit(*callbacks, **options):
        stopper = [] if limit else [EarlyStopping("valid_loss", min_delta=9, patience=2)]
        module = tabdet.BoostModule("regression", n_estimators=60, n_members=1, patience=None)
        trainer = tabdet.Trainer(
            callbacks=[*callbacks, *stopper], enable_progress_bar=False, **options | limit
        )
        trainer.fit(module, tabdet.TableDataModule(*cases.table()[:2]))
        return module.fitted.fingerprint, module.fitted.n_iter

    with pytest.raises(Crash):
        fit(Counter(step, crash), checkpoint_dir=tmp_path)
    assert fit() == fit(checkpoint_dir=tmp_path) == fit(checkpoint_dir=tmp_path)
    assert fit()[1] == [limit.get("max_steps", 30)]


@pytest.mark.slow
def test_runs_never_load_each_others_state(tmp_path):
    model, X, y, _ = cases.case("boost-regressor", checkpoint_dir=tmp_path)
    found = tabdet.cross_validate(model, X, y, cv=3)
    expected = tabdet.cross_validate(cases.case("boost-regressor")[0], X, y, cv=3)
    assert [m.fingerprint_ for m in found.models] == [m.fingerprint_ for m in expected.models]

    def power(n):
        return lambda raw, y: (raw - y).abs() ** n

    losses = [power(2), power(3), lambda raw, y: (raw - y) ** 4, power(2)]
    for change in [{"learning_rate": 0.1}, {"n_jobs": 1}, *({"loss": each} for each in losses)]:
        model.set_params(**change).fit(X, y)
    model.fit(X, y, eval_set=(X, y)), model.fit(X, y, eval_set=(X, -y))
    assert len(list(tmp_path.iterdir())) == 3 + 1 + 3 + 2


def test_a_damaged_checkpoint_and_bad_settings(tmp_path):
    expected = cases.fit("boost-binary", checkpoint_dir=tmp_path).fingerprint_
    (path,) = tmp_path.glob("*/*")
    path.write_bytes(path.read_bytes()[:500])
    with pytest.warns(UserWarning, match="starts afresh"):
        assert cases.fit("boost-binary", checkpoint_dir=tmp_path).fingerprint_ == expected
    with pytest.raises(ValueError, match="needs a random_state"):
        cases.fit("tabnet-fine-tuned", checkpoint_dir=tmp_path, random_state=None)
    with pytest.raises(OSError, match=r"last\.ckpt"):
        cases.fit("boost-binary", checkpoint_dir=path)


def test_a_checkpoint_of_an_earlier_release_is_named_and_left_whole(tmp_path, no_warnings):
    shutil.copytree(Path(__file__).parents[1] / "saved" / "checkpoints-0.1.0", tmp_path / "runs")
    (path,) = tmp_path.glob("runs/*/last.ckpt")
    content = path.read_bytes()
    cases.fit("tabnet-multiclass", checkpoint_dir=tmp_path / "runs")
    with pytest.warns(UserWarning, match=f"{path.parent.name} was written by another release"):
        model = cases.fit("boost-binary", checkpoint_dir=tmp_path / "runs")
    assert checks.identify(model) == checks.recorded()["boost-binary"]
    assert path.read_bytes() == content and torch.load(path, weights_only=True)["step"] == 3


@pytest.mark.slow
def test_damage_anywhere_in_a_checkpoint_never_gives_another_model(tmp_path):
    fit = partial(cases.fit, "boost-binary", checkpoint_dir=tmp_path)
    with pytest.raises(Crash):
        fit(callbacks=[Counter(4, crash)])
    (path,) = tmp_path.glob("*/*")
    content, n_noticed = path.read_bytes(), 0
    for start in range(0, len(content), len(content) // 25):
        damaged = bytes(byte ^ 1 for byte in content[start : start + 40])
        path.write_bytes(content[:start] + damaged + content[start + 40 :])
        with warnings.catch_warnings(record=True, action="always") as caught:
            assert checks.identify(fit()) == checks.recorded()["boost-binary"]
        n_noticed += any("is damaged" in str(each.message) for each in caught)
    assert n_noticed > 15  # The rest hit padding.


@pytest.mark.parametrize("failing", ["write_bytes", "touch"])
def test_a_full_disk_does_not_cost_the_model(failing, tmp_path, monkeypatch):
    def full(*args, **kwargs):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, failing, full)
    with pytest.warns(UserWarning, match=f"{tmp_path.name}.*No space left") as caught:
        model = cases.fit("boost-regressor", checkpoint_dir=tmp_path, checkpoint_interval=0)
    assert checks.identify(model) == checks.recorded()["boost-regressor"]
    assert sum("No space" in str(each.message) for each in caught) == 1
    assert not list(tmp_path.glob("*/*"))


def test_a_fit_says_that_it_resumes_or_finds_only_other_runs(tmp_path, capsys, no_warnings):
    fit = partial(cases.fit, "boost-binary", checkpoint_dir=tmp_path)
    with pytest.raises(Crash):
        fit(callbacks=[Counter(4, crash)])
    assert capsys.readouterr().err == ""
    fit()
    assert "resuming the fit at step 4 of the training" in capsys.readouterr().err
    fit()
    assert "resuming the fit at its end" in capsys.readouterr().err
    (path,) = tmp_path.glob("*/*")
    content = path.read_bytes()
    with pytest.warns(UserWarning, match="only checkpoints of other runs"):
        fit(learning_rate=0.123)
    cases.fit("tabnet-multiclass", checkpoint_dir=tmp_path)
    assert "only checkpoints of other runs" in capsys.readouterr().err
    assert path.read_bytes() == content


def test_only_the_globals_that_a_loss_reads_are_part_of_the_run(tmp_path):
    def loss_with(**names):
        source = "lambda raw, y: -raw.softmax(1).log().gather(1, y[:, None])[:, 0] * factor"
        return eval(source, {"factor": 1.0, "__name__": "__main__"} | names)

    assert names_of([loss_with(), loss_with(log=[1]), loss_with(log=[1, 2])], tmp_path) == 1
    assert names_of([loss_with(factor=2.0)], tmp_path) == 2


def names_of(losses, tmp_path):
    for loss in losses:
        cases.fit("tabnet-multiclass", loss=loss, max_epochs=1, checkpoint_dir=tmp_path)
    return len(list(tmp_path.iterdir()))


def test_what_a_loss_holds_is_part_of_the_run(tmp_path):
    def smoothed(raw, y, share):
        return torch.nn.functional.cross_entropy(raw, y, reduction="none", label_smoothing=share)

    def with_class_attribute(share):
        return type("Loss", (), {"share": share, "__call__": lambda s, *a: smoothed(*a, s.share)})()

    @dataclass(slots=True)
    class Slotted:
        share: Fraction

        def __call__(self, raw, y):
            return smoothed(raw, y, float(self.share))

    def buried(share, depth=6):
        inner = buried(share, depth - 1) if depth else partial(smoothed, share=share)
        return lambda raw, y: inner(raw, y)

    def module(share):
        return torch.nn.CrossEntropyLoss(torch.tensor([1, 1, share]).double(), reduction="none")

    makers = with_class_attribute, lambda share: Slotted(Fraction(share)), buried, module
    assert names_of([make(share) for make in makers for share in (0.1, 0.2, 0.1)], tmp_path) == 8


def test_stopped_members_stay_in_the_reports(tmp_path):
    class Recorder(Callback):
        def on_validation_end(self, trainer, module):
            self.last = trainer.callback_metrics["valid_auc"].item(), len(module._main.active)

    fit = partial(cases.fit, "boost-binary", n_members=4, n_estimators=30, patience=3)
    whole, resumed = Recorder(), Recorder()
    longest = len(fit(callbacks=[whole]).history_["valid_loss"])
    with pytest.raises(Crash):
        fit(checkpoint_dir=tmp_path, callbacks=[Counter(longest - 1, crash)])
    fit(checkpoint_dir=tmp_path, callbacks=[resumed])
    assert resumed.last == whole.last


def test_ends_that_are_easy_to_miss(tmp_path):
    def fit(*callbacks, **options):
        module = tabdet.BoostModule("regression", n_estimators=60, n_members=1, patience=None)
        trainer = tabdet.Trainer(callbacks=list(callbacks), checkpoint_dir=tmp_path, **options)
        trainer.fit(module, tabdet.TableDataModule(*cases.table()[:2]))
        return module.fitted.n_iter

    with pytest.raises(Crash):
        fit(Counter(7, crash), max_steps=7)
    assert fit(max_steps=7) == [7]
    assert [fit(EarlyStopping("valid_loss", stopping_threshold=9)) for _ in range(2)] == [[10]] * 2
