"""Workers that a fit starts itself or that torchrun starts, all on the loopback interface."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from itertools import islice

import numpy as np
import psutil
import pytest
from lightning.pytorch import Callback

from tabdet.parallel import launcher
from tabdet.parallel.process_group import WorkerError
from tabdet.parallel.rendezvous import Rendezvous
from tabdet.verify import checks
from tests import cases
from tests.processes import ROOT

pytestmark = pytest.mark.slow

RECORDED = checks.recorded()
ENVIRONMENT = os.environ | {"PYTHONPATH": str(ROOT)}


def helpers(parent=None):
    # On Windows, a virtual environment's Python only starts the real one.
    family = psutil.Process(parent).children(recursive=sys.platform == "win32")
    found = [each for each in family if "tabdet.parallel.launcher" in " ".join(each.cmdline())]
    return [each for each in found if not each.children()]


@pytest.fixture(autouse=True)
def no_helper_is_left():
    yield
    assert not helpers()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return str(listener.getsockname()[1])


class AtSecondStep(Callback):
    def __init__(self, action):
        self.action = action

    def on_train_batch_end(self, trainer, *_):
        if trainer.global_step == 2:
            self.action()


@pytest.mark.parametrize(
    ("name", "n_workers", "folder"),
    [("boost-own-loss", 3, "Zoë 李"), ("tabnet-fine-tuned", 2, "a")],
)
def test_n_workers(name, n_workers, folder, tmp_path, monkeypatch):
    (tmp_path / folder).mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / folder))
    seen = []
    counter = AtSecondStep(lambda: seen.append(len(helpers())))
    assert (
        checks.identify(cases.fit(name, n_workers=n_workers, callbacks=[counter])) == RECORDED[name]
    )
    assert seen == [n_workers - 1] and not list((tmp_path / folder).glob("tabdet-*"))


def test_a_helpers_error_is_raised_here():
    model, X, y, _ = cases.case("boost-regressor", n_workers=2)
    X.loc[399, "ratio"] = np.inf
    with pytest.raises(ValueError, match="infinity in column 'ratio'"):
        model.fit(X, y)
    with pytest.raises(ValueError, match="X has 400 rows, but y has shape"):
        model.fit(X, y[1:])


def fork_a_holder():
    """A child that keeps this process's sockets, pipes and locks open, and its id.

    So gloo notices no death, as on Windows, which has no fork and needs none for that.
    """
    if not hasattr(os, "fork"):
        return 0
    if holder := os.fork():
        return holder
    time.sleep(100)
    os._exit(0)


def end(holder):
    if holder:
        with suppress(ProcessLookupError):
            os.kill(holder, signal.SIGKILL)


def test_a_helper_that_dies_with_its_sockets_open(tmp_path, monkeypatch):
    monkeypatch.setenv("TABDET_TIMEOUT", "90")
    parent, record = os.getpid(), tmp_path / "death"

    def fatal(raw, y):
        if os.getpid() != parent:
            record.write_text(f"{fork_a_holder()} {time.time()}")
            psutil.Process().kill()
        return (raw - y) ** 2

    message = "ended with status" if sys.platform == "win32" else "was killed by signal 9"
    try:
        with pytest.raises(WorkerError, match=f"Worker 1 {message}"):
            cases.fit("boost-regressor", n_workers=2, loss=fatal)
    finally:
        holder, died = record.read_text().split()
        end(int(holder))
    assert time.time() - float(died) < 15


def test_a_helper_that_hangs(tmp_path, monkeypatch):
    monkeypatch.setenv("TABDET_TIMEOUT", "4")
    monkeypatch.setattr(launcher, "_SECONDS_TO_END", 0.2)
    place = Rendezvous(2, str(tmp_path / "store"))
    with (
        pytest.raises(WorkerError, match="was silent for 4 s"),
        launcher.running([launcher.Job(place, 1, lambda group: time.sleep(100))]) as watch,
        place.joined(0, watch) as group,
    ):
        group.gather(0)


def test_a_script_runs_once_and_its_helper_dies_with_it(tmp_path):
    (tmp_path / "script.py").write_text("""
import time
from tests import cases
from tests.workers.test_launching import AtSecondStep, fork_a_holder
print("top", flush=True)
pause = AtSecondStep(lambda: (print(fork_a_holder(), flush=True), time.sleep(100)))
cases.fit("boost-regressor", n_workers=2, callbacks=[pause], loss=lambda raw, y: (raw - y) ** 2)
""")
    command = [sys.executable, tmp_path / "script.py"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    environment = ENVIRONMENT | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(command, env=environment, text=True, **pipes) as script:
        top, holder = islice((line for line in script.stdout if "[Gloo]" not in line), 2)
        started = helpers(script.pid)
        script.kill()
    try:
        assert top == "top\n" and len(started) == 1
        deadline = time.monotonic() + 15
        with suppress(psutil.NoSuchProcess):
            while started[0].status() != psutil.STATUS_ZOMBIE:
                assert time.monotonic() < deadline
                time.sleep(0.05)
        assert not list(tmp_path.glob("tabdet-*"))
    finally:
        end(int(holder))


@pytest.mark.skipif(
    sys.platform == "win32", reason="torchrun needs libuv, which torch lacks there."
)
def test_torchrun(tmp_path):
    (tmp_path / "script.py").write_text("""
import os
import pytest
from tabdet.verify import checks
from tests import cases
for name in ("boost-features", "tabnet-multiclass"):
    assert checks.identify(cases.fit(name, n_workers=2)) == checks.recorded()[name]
model, X, y, weight = cases.case("boost-binary", n_workers=2)
own = slice(int(os.environ["RANK"]), None, 2)
with pytest.raises(ValueError, match="sharded=True"):
    model.fit(X[own], y[own])
print(model.fit(X[own], y[own], sample_weight=weight[own], sharded=True).fingerprint_)
""")
    address = (
        "--master-addr",
        "127.0.0.1",
        "--master-port",
        free_port(),
        "--local-addr",
        "127.0.0.1",
    )
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", *address]
    result = subprocess.run(
        [*command, tmp_path / "script.py"],
        env=ENVIRONMENT,
        capture_output=True,
        text=True,
        timeout=500,
    )
    assert result.stdout.count(RECORDED["boost-binary"]["fingerprint"]) == 2, result.stderr
