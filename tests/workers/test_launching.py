"""Workers that a fit starts itself or that torchrun starts, all on the loopback interface."""

import os
import signal
import socket
import subprocess
import sys
import time
from itertools import islice

import numpy as np
import psutil
import pytest
from lightning.pytorch import Callback

import tabdet
from tabdet.parallel.process_group import WorkerError
from tabdet.verify import checks
from tests import cases
from tests.processes import ROOT

pytestmark = pytest.mark.slow

RECORDED = checks.recorded()
ENVIRONMENT = os.environ | {"PYTHONPATH": str(ROOT)}


def helpers(parent=None):
    children = psutil.Process(parent).children()
    return [each for each in children if "tabdet.parallel.launcher" in " ".join(each.cmdline())]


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


@pytest.mark.parametrize(("name", "n_workers"), [("boost-own-loss", 3), ("tabnet-fine-tuned", 2)])
def test_n_workers(name, n_workers):
    seen = []
    counter = AtSecondStep(lambda: seen.append(len(helpers())))
    assert (
        checks.identify(cases.fit(name, n_workers=n_workers, callbacks=[counter])) == RECORDED[name]
    )
    assert seen == [n_workers - 1]


def test_a_helpers_error_is_raised_here():
    model, X, y, _ = cases.case("boost-regressor", n_workers=2)
    X.loc[399, "ratio"] = np.inf
    with pytest.raises(ValueError, match="infinity in column 'ratio'"):
        model.fit(X, y)
    with pytest.raises(ValueError, match="X has 400 rows, but y has shape"):
        model.fit(X, y[1:])


@pytest.mark.parametrize(
    ("number", "message"), [(signal.SIGKILL, "Worker 1 was killed"), (signal.SIGSTOP, "was silent")]
)
def test_a_helper_that_dies_or_hangs(number, message, monkeypatch):
    cases.fit("boost-binary")  # Compiling may take longer than this timeout.
    monkeypatch.setenv("TABDET_TIMEOUT", "8")
    monkeypatch.setattr("tabdet.parallel.launcher._SECONDS_TO_END", 1)
    saboteur = AtSecondStep(lambda: helpers()[0].send_signal(number))
    with pytest.raises(WorkerError, match=message):
        cases.fit("boost-binary", n_workers=2, callbacks=[saboteur])


def test_a_script_runs_once_and_its_helper_dies_with_it(tmp_path):
    (tmp_path / "script.py").write_text("""
import time
from itertools import islice
import tabdet
from tests import cases
from tests.workers.test_launching import AtSecondStep
print("top", flush=True)
pause = AtSecondStep(lambda: (print("training", flush=True), time.sleep(100)))
cases.fit("boost-regressor", n_workers=2, callbacks=[pause], loss=lambda raw, y: (raw - y) ** 2)
""")
    command = [sys.executable, tmp_path / "script.py"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, env=ENVIRONMENT, text=True, **pipes) as script:
        lines = list(islice((line for line in script.stdout if "[Gloo]" not in line), 2))
        started = helpers(script.pid)
        script.kill()
    assert lines == ["top\n", "training\n"] and len(started) == 1
    deadline = time.monotonic() + 30
    while started[0].is_running() and started[0].status() != "zombie":
        assert time.monotonic() < deadline
        time.sleep(0.05)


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


def test_the_command_line_on_two_nodes(tmp_path):
    model, X, y, _ = cases.case("boost-binary")
    X.assign(y=y).to_csv(tmp_path / "train.csv", index=False)
    settings = cases.MODELS["boost-binary"].settings.items()
    command = [
        sys.executable,
        "-m",
        "tabdet",
        "fit",
        "--model",
        "Boost",
        "--trainer.num_nodes",
        "2",
    ]
    command += [f"--model.{name}={value}" for name, value in settings if name != "verbose"]
    command += ["--data.path", "train.csv", "--data.target", "y", "--output"]
    shared = ENVIRONMENT | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    nodes = [
        subprocess.Popen([*command, rank], cwd=tmp_path, env=shared | {"NODE_RANK": rank})
        for rank in "01"
    ]
    assert [node.wait(500) for node in nodes] == [0, 0] and not (tmp_path / "1").exists()
    assert tabdet.load(tmp_path / "0").fingerprint_ == model.fit(X, y).fingerprint_
