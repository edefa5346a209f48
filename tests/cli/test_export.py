from pathlib import Path

import tabdet
from tests.export import runtime


def test_export(run, frame):
    fit = "fit --model Boost --model.n_estimators 5 --model.n_members 1 --data.path train.csv"
    fingerprint = run(f"{fit} --data.target ratio --output m.tabdet").fingerprint
    assert run("export m.tabdet --coverage 0.8").fingerprint == fingerprint
    runtime.assert_runs_alike(tabdet.load("m.tabdet"), "m.onnx", frame, coverage=0.8)
    run("export m.tabdet --coverage 0.8 --output other.onnx")
    assert Path("other.onnx").read_bytes() == Path("m.onnx").read_bytes()
    assert "is also an input" in run("export m.tabdet --output m.tabdet", fails=True).err
    assert "coverage" in run("export m.tabdet --coverage 80", fails=True).err
    assert "absent.tabdet" in run("export absent.tabdet", fails=True).err
