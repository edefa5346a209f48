"""The report of `make gpu` and of the notebook, on the stand-in."""

import re
import subprocess
from itertools import islice
from types import SimpleNamespace

import pytest
import torch

from tabdet.cuda import driver
from tabdet.verify import checks, report, workloads
from tabdet.verify.workloads import Workload
from tests.processes import ROOT

pytestmark = pytest.mark.slow

CARD = SimpleNamespace(name="Stand-in", major=7, minor=5, total_memory=16e9)
TREES, NETWORK = Workload(60, 10, 2), Workload(60, 10, 2, width=2)


@pytest.fixture
def tiny(gpu, monkeypatch):
    """Few checks, rows and rounds."""
    run, recorded = checks.run, dict(islice(checks.recorded().items(), 3))
    shape = {"n_d": 2, "n_a": 2, "n_steps": 1, "verbose": 0}, {"max_epochs": 1, "batch_size": 20}
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: CARD)
    monkeypatch.setattr(checks, "run", lambda device: islice(run(device), 3))
    monkeypatch.setattr(checks, "recorded", lambda: recorded)
    monkeypatch.setattr(report, "WORKS", [TREES])
    monkeypatch.setattr(report, "_WARM_UP_ROWS", 40)
    monkeypatch.setattr(Workload, "scaled", lambda self, factor: self)
    monkeypatch.setattr(workloads, "ROUNDS", {"n_estimators": 1})
    monkeypatch.setattr(workloads, "_shape", lambda work: shape)
    monkeypatch.setattr(workloads, "find_spec", lambda name: None)


def printed(capsys):
    lines = capsys.readouterr().out.partition("tabdet's GPU report\n")[2].splitlines()
    return {line[:18].strip(): line[18:] for line in lines}


def answering(monkeypatch, status, output):
    """For pytest. There is no nvidia-smi."""

    def run(command, run=subprocess.run, **options):
        if "pytest" in command:
            return subprocess.CompletedProcess(command, status, output)
        return run(command, **options)

    monkeypatch.setattr(subprocess, "run", run)


def test_a_good_card(tiny, monkeypatch, capsys):
    peer = {"pytorch-tabnet": lambda *table: SimpleNamespace(device="cuda")}
    monkeypatch.setattr(report, "WORKS", [TREES, NETWORK])
    monkeypatch.setattr(workloads, "peer_networks", lambda *_: peer)
    monkeypatch.setattr(subprocess, "check_output", lambda *_, **__: "550.54\n550.54\n")
    answering(monkeypatch, 0, "..\n2 passed in 1s\n")
    assert report.main(["--tests"]) == 0
    found = printed(capsys)
    assert f"torch {torch.__version__}" in found.pop("versions")
    times = r"GPU \S+ s; \d+ CPU thread\(s\) \S+ s \(\S+x\)"
    assert re.search(
        f"classes: {times}; XGBoost is not installed; same bits", found.pop("boosting")
    )
    assert re.search(rf"{times}; pytorch-tabnet on cuda \S+ s \(\S+x\); same", found.pop("TabNet"))
    assert found == {
        "card": f"Stand-in, sm_75, 16 GB, driver 550.54, CUDA {torch.version.cuda}",
        "kernels: formulas": "ran, with the CPU's bits",
        "kernels: trees": "ran, with the CPU's bits",
        "reference bits": "3 of 3 checks are the same",
        "tests": "2 passed in 1s",
        "result": "passed",
    }


def test_every_failure_is_told(tiny, monkeypatch, capsys):
    def fail(*_):
        raise RuntimeError("CUDA error: unknown\nadvice")

    def run(device):
        yield "rounding", {"values": "0"}
        yield "denormals", checks.recorded()["denormals"]
        fail()

    def our_forest(work, device="cpu"):
        return lambda *table: SimpleNamespace(fingerprint_=device)

    monkeypatch.setattr(driver, "load", fail)
    monkeypatch.setattr(checks, "run", run)
    monkeypatch.setattr(workloads, "our_forest", our_forest)
    monkeypatch.setattr(workloads, "peer_forests", lambda *_: {"XGBoost": fail})
    answering(monkeypatch, 1, "FAILED tests/a.py::test_b - Error\n1 failed in 1s\n")
    assert report.main(["--tests"]) == 1
    found, error = printed(capsys), "stopped at RuntimeError: CUDA error: unknown"
    assert re.match("FAILED: they did not run; warning: .*unknown", found["kernels: formulas"])
    assert found["reference bits"] == (
        f"FAILED: 1 of 3 checks are the same; rounding differs; exp {error}"
    )
    assert found["tests"] == "FAILED: 1 failed in 1s; test_b"
    assert found["boosting"].endswith(f"XGBoost {error}; the GPU's model is not the CPU's")
    assert found["result"] == (
        "FAILED: kernels: formulas, kernels: trees, reference bits, tests, boosting"
    )


def test_ctrl_c_leaves_the_report_so_far(tiny, monkeypatch, capsys):
    def interrupt(device):
        raise KeyboardInterrupt

    monkeypatch.setattr(report.placement, "KERNELS", {"trees": interrupt})
    with pytest.raises(KeyboardInterrupt):
        report.main([])
    found = printed(capsys)
    assert found["card"].startswith("Stand-in") and found["kernels: trees"] == "NOT FINISHED"


def test_without_a_card(monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    assert report.main([]) == 1
    found = printed(capsys)
    assert "finds no such GPU" in found["card"] and list(found) == ["versions", "card", "result"]


def test_xgboost_tells_where_it_ran():
    model = pytest.importorskip("xgboost").XGBRegressor(n_estimators=1, n_jobs=1)
    assert report._device_of(model.fit([[0], [1]], [0, 1])) == "cpu"


def test_make_ends_in_the_report_on_the_large_tables():
    assert [work[:2] for work in report.WORKS[:2]] == [(10_000_000, 10), (800_000, 100)]
    assert "-m tabdet.verify.report --tests\n\n" in (ROOT / "Makefile").read_text("utf-8")
