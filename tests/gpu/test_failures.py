"""Under `device="auto"`, a GPU's failure costs only time."""

import gc
import shlex
import signal
import warnings
from contextlib import contextmanager

import pytest
import torch
from lightning.pytorch.accelerators import CUDAAccelerator
from lightning.pytorch.callbacks import EarlyStopping, LambdaCallback
from lightning.pytorch.loggers.logger import DummyLogger

import tabdet
from tabdet.cli.main import main
from tabdet.estimators.base import TableEstimator
from tabdet.stages import Fit
from tabdet.training.gpu_errors import raising_first_error
from tabdet.verify import checks
from tests import cases
from tests.gpu.test_auto import raising
from tests.pretend_gpu import tensors_in
from tests.training.test_resumption import Counter, Crash

pytestmark = pytest.mark.slow

RECORDED = checks.recorded()
SMALL = {"n_estimators": 3, "max_leaf_nodes": 3, "validation_fraction": None, "n_members": 1}
ILLEGAL_ACCESS = "CUDA error: an illegal memory access was encountered\nFor debugging consider..."


class Breakable:
    """Once it is broken, every call of CUDA fails, as after a fault in a kernel."""

    def __init__(self, gpu, monkeypatch):
        self.is_broken, self.n_errors, self._patch = False, 0, monkeypatch.setattr
        for name in ("launch", "wait", "copy_in"):
            self._guard(gpu, name)
        for name in ("setup_device", "teardown"):
            self._guard(CUDAAccelerator, name)
        for name in ("mem_get_info", "get_rng_state_all"):
            self._guard(torch.cuda, name)
        for name in ("empty_cache", "manual_seed_all", "set_rng_state_all"):
            self._patch(torch.cuda, name, lambda *_: self.check())
        self._patch(torch.cuda, "device", self._current)

        def save(state, file, save=torch.save):
            if any(map(gpu.holds, tensors_in(state))):
                gpu.wait()
            save(state, file)

        self._patch(torch, "save", save)

    def check(self):
        if self.is_broken:
            self.n_errors += 1
            raise torch.AcceleratorError(ILLEGAL_ACCESS)

    def break_down(self):
        self.is_broken = True
        self._patch(torch.cuda, "is_initialized", lambda: True)

    def in_step(self, number, action):
        """Once, within that step of the main learner."""
        step, actions = Fit.step, [action]

        def faulty_step(fit):
            if actions and fit.main is not None and fit.main.n_steps + 1 == number:
                fit.is_whole = False
                actions.pop()()
            step(fit)

        self._patch(Fit, "step", faulty_step)

    def _guard(self, owner, name):
        function = getattr(owner, name)
        self._patch(owner, name, lambda *a, **k: self.check() or function(*a, **k))

    @contextmanager
    def _current(self, device):
        try:
            yield
        finally:
            self.check()


@pytest.fixture
def card(chosen_gpu, monkeypatch):
    monkeypatch.setattr(gc, "collect", lambda collect=gc.collect: collect(1))  # for speed
    return Breakable(chosen_gpu, monkeypatch)


@pytest.fixture
def attempts(monkeypatch):
    devices, train = [], TableEstimator._train

    def noting(self, arguments, data, device):
        devices.append(device.type)
        return train(self, arguments, data, device)

    monkeypatch.setattr(TableEstimator, "_train", noting)
    return devices


def falls_back():
    return pytest.warns(UserWarning, match="moves to the CPU, as cuda:0 cannot run it: [^\n]+$")


@pytest.mark.parametrize(
    ("name", "step"), [("boost-binary", None), ("boost-binary", 2), ("tabnet-multiclass", 1)]
)
def test_the_cpu_takes_over_from_a_broken_gpu(name, step, card, attempts):
    card.in_step(step, card.break_down) if step else card.break_down()
    with falls_back():
        model = cases.fit(name, callbacks=[EarlyStopping("valid_loss")])
    assert checks.identify(model) == RECORDED[name]
    assert attempts == ["cuda", "cpu"] and card.n_errors > 2
    assert not torch.are_deterministic_algorithms_enabled()


def test_the_cpu_takes_over_when_memory_runs_out(card, gpu, monkeypatch):
    monkeypatch.setattr(gc, "collect", gc.collect.__defaults__[0])
    card.in_step(2, lambda: setattr(gpu, "capacity", gpu.n_bytes))
    before = gpu.n_bytes
    with falls_back():
        model = cases.fit("boost-binary")
    assert checks.identify(model) == RECORDED["boost-binary"]
    assert gpu.n_bytes - before < gpu.capacity / 20


@pytest.mark.parametrize(
    "message", ["CUDA error: CUBLAS_STATUS_ALLOC_FAILED", "Cannot re-initialize CUDA in forked"]
)
def test_a_gpus_error_may_have_no_class_of_its_own(message, card):
    card.in_step(1, raising(RuntimeError(message)))
    with falls_back():
        assert checks.identify(cases.fit("boost-binary")) == RECORDED["boost-binary"]


class Listener(DummyLogger):
    def __init__(self, action):
        super().__init__()
        self.log_metrics = lambda *_, **__: action()


def test_the_cpu_goes_on_from_the_last_checkpoint(card, tmp_path, capsys):
    card.in_step(3, card.break_down)
    with falls_back():
        model = cases.fit("boost-binary", checkpoint_dir=tmp_path, checkpoint_interval=0)
    assert checks.identify(model) == RECORDED["boost-binary"]
    assert "resuming the fit at step 2 of the training" in capsys.readouterr().err
    assert [path.name for path in tmp_path.glob("*/*")] == ["last.ckpt"]


def test_a_write_that_fails_leaves_the_last_checkpoint(card, tmp_path, capsys, monkeypatch):
    step = Fit.step

    def breaking_after(fit):
        step(fit)
        if fit.main is not None and fit.main.n_steps == 2:
            card.break_down()

    monkeypatch.setattr(Fit, "step", breaking_after)
    with falls_back():
        model = cases.fit("tabnet-multiclass", checkpoint_dir=tmp_path, checkpoint_interval=0)
    assert checks.identify(model) == RECORDED["tabnet-multiclass"]
    assert "resuming the fit at step 1 of the training" in capsys.readouterr().err


def test_a_gpu_that_was_asked_for_raises(card, attempts):
    card.in_step(1, card.break_down)
    with pytest.raises(torch.AcceleratorError) as caught:
        cases.fit("boost-binary", device="cuda")
    assert attempts == ["cuda"] and "faulty_step" in [entry.name for entry in caught.traceback]


@pytest.mark.parametrize("is_broken", [False, True])
@pytest.mark.parametrize("error", [Crash(), RuntimeError("no server"), KeyboardInterrupt()])
def test_a_users_error_is_neither_hidden_nor_tried_again(error, is_broken, card, attempts):
    def fail():
        card.is_broken = is_broken
        raise error

    with pytest.raises(type(error)) as caught:
        cases.fit("boost-binary", logger=Listener(fail), **SMALL)
    assert caught.value is error and attempts == ["cuda"]


def test_bad_input_is_not_tried_again(card, attempts, no_warnings):
    model, X, y, _ = cases.case("boost-binary", **SMALL)
    with pytest.raises(ValueError, match="400"):
        model.fit(X, y[:-1])
    with pytest.raises(RuntimeError, match="Early stopping conditioned on"):
        model.set_params(callbacks=EarlyStopping("absent")).fit(X, y)
    assert attempts == ["cuda", "cuda"]


def test_ctrl_c_in_the_step_that_fails_still_stops_the_fit(card, attempts, tmp_path):
    card.in_step(1, lambda: [signal.raise_signal(signal.SIGINT), card.break_down()])
    with pytest.raises(KeyboardInterrupt):
        cases.fit("boost-binary", checkpoint_dir=tmp_path)
    assert attempts == ["cuda"]


def test_an_error_that_the_caller_is_handling_is_not_raised_again():
    try:
        raise Crash
    except Crash:
        with pytest.raises(torch.OutOfMemoryError), raising_first_error():
            raise torch.OutOfMemoryError from None


@pytest.mark.parametrize("callback", [Counter(), LambdaCallback()])
def test_a_callback_that_might_recall_a_failed_run_keeps_the_fit_on_the_cpu(
    callback, card, attempts
):
    cases.fit("boost-binary", callbacks=callback, **SMALL)
    assert attempts == ["cpu"]


def test_each_fold_takes_the_cpu_by_itself(card, attempts):
    model, X, y, _ = cases.case("boost-binary", device="cpu", **SMALL)
    expected = tabdet.cross_validate(model, X, y, cv=2)
    card.in_step(2, card.break_down)
    with falls_back():
        found = tabdet.cross_validate(model.set_params(device="auto"), X, y, cv=2)
    assert [m.fingerprint_ for m in found.models] == [m.fingerprint_ for m in expected.models]
    assert attempts[2:] == ["cuda", "cpu"] * 2


def test_the_command_line_takes_the_cpu(card, attempts, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    X, y, _ = cases.table(200)
    X.assign(y=y).to_csv("t.csv", index=False)
    line = "fit --model Boost --data.path t.csv --data.target y --model.n_estimators 2"
    line += " --model.n_members 1 --model.validation_fraction null"
    card.in_step(1, card.break_down)
    with warnings.catch_warnings(action="always"):
        assert not main(shlex.split(f"{line} --output auto.tabdet"))
    assert "moves to the CPU" in capsys.readouterr().err and attempts == ["cuda", "cpu"]
    assert not main(shlex.split(f"{line} --output cpu.tabdet --trainer.accelerator cpu"))
    assert tabdet.load("auto.tabdet").fingerprint_ == tabdet.load("cpu.tabdet").fingerprint_
