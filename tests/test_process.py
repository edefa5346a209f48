"""Forks, containers, file permissions and the kernel cache."""

import os
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from tabdet.atomic import replacing
from tabdet.parallel import threads
from tests import cases
from tests.processes import needs_fork, run_python

needs_modes = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no modes or groups")


@needs_fork
@pytest.mark.slow
def test_a_forked_child_predicts_and_fits():
    script = """
import multiprocessing, numpy as np, torch, tabdet
X = np.random.default_rng(0).normal(size=(50_000, 4))
models = [
    tabdet.BoostRegressor(n_estimators=9, n_members=1, verbose=0),
    tabdet.TabNetRegressor(max_epochs=1, n_members=1, verbose=0, arithmetic="native", n_jobs=2),
]
def work():
    return [model.fit(X[:2000], X[:2000, 0]).predict_interval(X) for model in models][0]
torch.set_num_threads(2)
expected = work()
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert (pool.apply_async(work).get(120) == expected).all()
assert torch.get_num_threads() == 2
"""
    run_python("-W", "ignore", "-c", script)


def test_default_threads_stay_within_the_cpu_quota(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 64)
    monkeypatch.setattr(threads, "_n_cores", lambda: 3)
    assert threads.available() == 3
    with threads.limited_to(5):  # n_jobs is taken at its word.
        assert threads.available() == 5


@pytest.mark.parametrize("method", ["predict", "staged_predict", "staged_predict_proba"])
def test_predictions_follow_n_jobs(method, monkeypatch):
    model, X, y, _ = cases.case("boost-binary")
    model.fit(X, y).set_params(n_jobs=5)
    seen, over_ranges, outside = set(), threads.over_ranges, threads.available()

    def spy(task, length, grain):
        seen.add(threads.available())
        return over_ranges(task, length, grain)

    monkeypatch.setattr(threads, "over_ranges", spy)
    assert all(threads.available() == outside for _ in getattr(model, method)(X))
    assert seen == {5}


@needs_modes
@pytest.mark.parametrize("mode", [0o600, 0o640, 0o664, 0o400])
def test_a_file_keeps_its_permissions(mode, tmp_path):
    path = tmp_path / "m"
    path.touch()
    path.chmod(mode)
    with replacing(path) as temporary:
        assert temporary.stat().st_mode & 0o077 == 0
    cases.fit("boost-binary").save(path)
    assert path.stat().st_mode & 0o777 == mode and path.stat().st_size


def test_a_new_file_follows_the_umask(tmp_path):
    cases.fit("boost-binary").save(tmp_path / "m")
    (tmp_path / "plain").touch()
    assert (tmp_path / "m").stat().st_mode == (tmp_path / "plain").stat().st_mode


@needs_modes
def test_a_group_that_cannot_be_kept_gets_no_access(tmp_path, monkeypatch):
    def refuse(*args):
        raise PermissionError

    def stat(path, **options):
        found = list(os.stat(path, **options))
        return os.stat_result([*found[:5], found[5] + (path.name == "m"), *found[6:]])

    (tmp_path / "m").touch(0o640)
    monkeypatch.setattr(os, "chown", refuse)
    monkeypatch.setattr(Path, "stat", stat)
    with replacing(tmp_path / "m"):
        pass
    assert os.stat(tmp_path / "m").st_mode & 0o777 == 0o600


KERNEL = """
import numpy as np
from tabdet.exact.sums import total_kernel
print(total_kernel(np.arange(5.0), 40), sum(total_kernel.stats.cache_hits.values()))
"""


@pytest.mark.slow
def test_a_damaged_kernel_cache_is_compiled_again_and_mended(tmp_path):
    def run():
        return run_python("-c", KERNEL, NUMBA_CACHE_DIR=str(tmp_path)).stdout.split()

    assert run() == ["10.0", "0"]
    (index,), (code,) = tmp_path.glob("**/*.nbi"), tmp_path.glob("**/*.nbc")
    content = np.frombuffer(code.read_bytes(), np.uint8).copy()
    content[len(content) // 4 :: 97] ^= 1
    for path, damaged in ((code, content.tobytes()), (index, index.read_bytes()[:30])):
        path.write_bytes(damaged)
        assert run() == ["10.0", "0"]
    assert run() == ["10.0", "1"]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no limit on a file's size")
@pytest.mark.slow
def test_a_kernel_cache_that_cannot_be_written(tmp_path):
    full_disk = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    result = run_python("-B", "-c", full_disk + KERNEL, NUMBA_CACHE_DIR=str(tmp_path))
    assert result.stdout.split() == ["10.0", "0"]


@pytest.mark.slow
def test_a_silent_fit_is_silent_in_a_notebook_without_widgets():
    script = """
import sys, warnings
import IPython, ipykernel.zmqshell  # by which tqdm knows a notebook
sys.modules["ipywidgets"] = None
import numpy as np, tabdet
X = np.random.default_rng(0).normal(size=(60, 2))
model = tabdet.BoostRegressor(n_estimators=3, n_members=1, verbose=0)
with warnings.catch_warnings(record=True) as caught:
    warnings.filterwarnings("always", "IProgress not found")
    tabdet.cross_validate(model.fit(X, X[:, 0]), X, X[:, 0], cv=2)
assert not [each for each in caught if "IProgress" in str(each.message)]
"""
    pytest.importorskip("ipykernel")
    run_python("-c", script)
