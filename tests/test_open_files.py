"""Windows replaces and removes no file that is open. Elsewhere a mock does as Windows would."""

import errno
import os
import sys
import tempfile
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pandas as pd
import psutil
import pytest

import tabdet
from tabdet import atomic
from tabdet.cli.main import main
from tabdet.verify import checks
from tests import cases
from tests.cli.options import BOOST, FIT
from tests.training.test_resumption import Counter, Crash, crash

RECORDED = checks.recorded()["boost-binary"]


@pytest.fixture(autouse=True)
def in_a_folder_with_a_table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(atomic, "_PAUSES", [0.001])
    Path("train.csv").write_text("x,churn\n" + "1,no\n2,yes\n" * 1000)


@pytest.fixture
def held(monkeypatch):
    """`with held(path):` has it open, as a viewer or a backup would."""
    open_paths = set()

    def refusing(function, *paths, **options):
        if open_paths & set(map(os.path.realpath, paths)):
            raise PermissionError(errno.EACCES, "Access is denied", paths[0])
        return function(*paths, **options)

    if sys.platform != "win32":
        for name in ("replace", "unlink"):
            monkeypatch.setattr(os, name, partial(refusing, getattr(os, name)))

    @contextmanager
    def held(path):
        with open(path, "rb"):
            open_paths.add(os.path.realpath(path))
            yield
        open_paths.remove(os.path.realpath(path))

    return held


def names():
    return sorted(set(os.listdir()) - {"train.csv"})


@pytest.mark.parametrize(
    ("line", "output"),
    [
        (FIT, "m.tabdet"),
        (f"cv {BOOST} --data.path train.csv --data.target churn --output o.csv", "o.csv"),
        ("predict no.tabdet train.csv --output o.csv", "o.csv"),
        ("predict no.tabdet train.csv --output o.parquet", "o.parquet"),
    ],
)
def test_an_open_output_is_refused_before_any_work(line, output, held, capsys):
    Path(output).write_text("older")
    with held(output):
        assert main(line.split()) == 1
    assert capsys.readouterr() == ("", f"tabdet: error: Cannot write {output}: {atomic.IN_USE}.\n")
    assert Path(output).read_text() == "older" and names() == [output]


def test_an_export_is_refused_before_it_is_traced(held, monkeypatch):
    monkeypatch.setattr("tabdet.export.onnx_file._traced", None)
    Path("m.onnx").touch()
    with held("m.onnx"), pytest.raises(PermissionError, match=r"write m\.onnx: another program"):
        cases.fit("boost-binary").to_onnx("m.onnx")


def test_work_is_kept_if_the_output_is_opened_meanwhile(held):
    model = cases.fit("boost-binary")
    Path("m.tabdet").write_text("older")
    with held("m.tabdet"):
        with pytest.raises(PermissionError, match=r"m\.tabdet: another.*is m\.unsaved\.tabdet"):
            model.save("m.tabdet")
        with held("m.unsaved.tabdet"), pytest.raises(PermissionError, match=r"m\.tabdet.*sion\.$"):
            model.save("m.tabdet")
    assert checks.identify(tabdet.load("m.unsaved.tabdet")) == RECORDED
    assert Path("m.tabdet").read_text() == "older" and len(names()) == 2


def test_a_file_that_is_open_for_a_moment_is_waited_for(held, monkeypatch):
    with atomic.replacing("m") as temporary:
        temporary.write_text("new")
        (scanner := held(temporary)).__enter__()
        monkeypatch.setattr("time.sleep", lambda _: scanner.__exit__(None, None, None))
    assert Path("m").read_text() == "new" and names() == ["m"]


def test_windows_replaces_no_read_only_file(monkeypatch):
    monkeypatch.setattr(atomic, "_ON_WINDOWS", True)
    Path("m").touch()
    Path("m").chmod(0o444)
    with pytest.raises(PermissionError, match="Cannot write m: it is read-only"):
        atomic.check_writable("m")
    assert names() == ["m"]


def test_an_open_checkpoint_costs_no_step(held, no_warnings):
    fit = partial(cases.fit, "boost-binary", checkpoint_dir="runs")
    with pytest.raises(Crash):
        fit(callbacks=[Counter(2, crash)])
    (path,) = Path("runs").glob("*/*")
    (leftover := path.with_name(".old.tmp")).touch()
    os.utime(leftover, (10**9, 10**9))
    second, third = Counter(4, crash), Counter()
    with held(path), held(leftover), pytest.raises(Crash):
        fit(callbacks=[second], checkpoint_interval=0)
    assert checks.identify(fit(callbacks=[third])) == RECORDED
    assert second.steps == [3, 4] and third.steps[0] == 5
    assert list(path.parent.iterdir()) == [path]


def test_a_locked_checkpoint_is_not_taken_for_a_damaged_one(monkeypatch):
    def refuse(path, *args, original=Path.open, **options):
        if path.suffix == ".ckpt":
            raise PermissionError(errno.EACCES, "Permission denied")
        return original(path, *args, **options)

    cases.fit("boost-binary", checkpoint_dir="runs")
    monkeypatch.setattr(Path, "open", refuse)
    with pytest.raises(PermissionError, match=r"Cannot read .*last\.ckpt: another program"):
        cases.fit("boost-binary", checkpoint_dir="runs")


def test_an_open_temporary_file_does_not_fail_a_read(monkeypatch, tmp_path):
    def refuse(path, *args, **options):
        raise OSError(errno.EBUSY, "In use")

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(os, "unlink", refuse)
    model = tabdet.BoostClassifier(**cases.TREES).fit("train.csv", "churn")
    assert list(model.classes_) == ["no", "yes"] and list(tmp_path.glob("*/table.csv"))


@pytest.mark.parametrize("path", ["train.csv", "t.parquet"])
def test_a_refused_table_can_be_mended_while_the_traceback_lives(path):
    """As in a notebook, which keeps the last one."""
    pd.read_csv("train.csv").to_parquet("t.parquet")
    with pytest.raises(ValueError, match="no column 'churm'") as caught:
        tabdet.BoostClassifier().fit(path, "churm")
    if sys.platform != "win32":
        assert not [each for each in psutil.Process().open_files() if each.path.endswith(path)]
    os.remove(path)
    assert caught.traceback
