"""What is too large is refused before it is tried."""

import tempfile
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from scipy import sparse

import tabdet
from tabdet import memory
from tests import cases


def test_columns():
    with pytest.raises(ValueError, match="100,001 columns"):
        tabdet.BoostRegressor().fit(np.zeros((2, 100_001)), [0, 1])


def test_categories(monkeypatch):
    monkeypatch.setattr("tabdet.table.levels.MAX_LEVELS", 4)
    monkeypatch.setattr("tabdet.table.levels.FEW_LEVELS", 2)
    with pytest.raises(ValueError, match=r"5 categories that recur in .*town"):
        cases.fit("boost-binary")


@pytest.mark.slow
def test_a_sparse_matrix_for_a_network():
    with pytest.raises(ValueError, match=r"dense table.*GB"):
        X = sparse.eye_array(10**6, 10**5, format="csr")
        tabdet.TabNetRegressor(n_crosses=0).fit(X, np.arange(10**6))


@pytest.mark.parametrize(
    ("groups", "limits", "expected"),
    [
        ("0::/pod/app", {"pod/app/memory.max": "max", "pod/memory.max": "5000"}, 5000),
        ("0::/as/the/host/sees/it", {"memory.max": "6000\n"}, 6000),
        ("5:cpu,cpuacct:/a\n4:memory:/a", {"memory/a/memory.limit_in_bytes": "7000"}, 7000),
        ("0::/", {"memory.max": "max"}, psutil.virtual_memory().total),
    ],
)
def test_a_containers_memory_limit_counts(groups, limits, expected, tmp_path, monkeypatch):
    for name, content in (limits | {"own": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    monkeypatch.setattr(memory, "_OWN_GROUPS", tmp_path / "own")
    assert memory.installed_memory.__wrapped__() == expected


def test_what_the_process_holds_counts(monkeypatch):
    monkeypatch.setattr(memory, "installed_memory", lambda: 10**9)
    monkeypatch.setattr(memory, "held_memory", lambda: 7 * 10**8)
    memory.require_memory(2 * 10**8, "This", "")
    with pytest.raises(ValueError, match=r"take 0\.4 GB, .* 0\.7 GB are in use"):
        memory.require_memory(4 * 10**8, "This", "")


def test_a_mapped_table_is_not_held_where_the_system_counts_it(monkeypatch):
    """Windows and macOS give only the resident total."""
    monkeypatch.setattr(psutil.Process, "memory_info", lambda _: SimpleNamespace(rss=10**9))
    monkeypatch.setattr(memory, "_mapped_bytes", {})
    with tempfile.TemporaryFile() as file:
        np.arange(1000.0).tofile(file)
        cells = memory.mapped(file, np.dtype(float))
    assert cells[999] == 999 and memory.held_memory() == 10**9 - 8000
    del cells
    assert memory.held_memory() == 10**9


@pytest.mark.slow
def test_trees_count_by_their_real_size(monkeypatch):
    monkeypatch.setattr(memory, "installed_memory", lambda: memory.held_memory() + 10**8)
    X = np.random.default_rng(0).normal(size=(2000, 3))
    deep = {"max_leaf_nodes": None, "max_depth": 16, "min_samples_leaf": 1, "n_estimators": 150}
    model = tabdet.BoostRegressor(**deep, l2_regularization=0, validation_fraction=None, verbose=0)
    assert model.fit(X > 0, X[:, 0] > 0).n_iter_ == [150]
    with pytest.raises(ValueError, match=r"A forest of [\d,]+ nodes would take"):
        model.fit(X, X.sum(1))


def test_boosting_is_refused_before_any_trial(monkeypatch):
    monkeypatch.setattr(memory, "installed_memory", lambda: 10**7)
    monkeypatch.setattr("tabdet.trees.learner.Trials", None)
    X = np.random.default_rng(0).normal(size=(2000, 3))
    with pytest.raises(ValueError, match=r"Boosting .* on 2,000 x 3 would take"):
        tabdet.BoostClassifier(verbose=0).fit(X, np.arange(2000) % 100)


@pytest.mark.parametrize("name", ["boost-binary", "tabnet-regressor", "soft-regressor"])
def test_a_model(name, monkeypatch):
    monkeypatch.setattr("tabdet.memory.installed_memory", lambda: 1000)
    with pytest.raises(ValueError, match="but this machine has"):
        cases.fit(name)
