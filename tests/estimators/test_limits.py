"""What is too large is refused before it is tried."""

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


def test_a_sparse_matrix():
    with pytest.raises(ValueError, match=r"dense table.*GB"):
        tabdet.BoostRegressor().fit(sparse.csr_array((5 * 10**6, 10**5)), np.zeros(5 * 10**6))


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


@pytest.mark.parametrize("name", ["boost-binary", "tabnet-regressor", "soft-regressor"])
def test_a_model(name, monkeypatch):
    monkeypatch.setattr("tabdet.memory.installed_memory", lambda: 1000)
    with pytest.raises(ValueError, match="but this machine has"):
        cases.fit(name)
