"""What is too large is refused before it is tried."""

import numpy as np
import pytest
from scipy import sparse

import tabdet
from tests import cases


def test_columns():
    with pytest.raises(ValueError, match="100,001 columns"):
        tabdet.BoostRegressor().fit(np.zeros((2, 100_001)), [0, 1])


def test_categories(monkeypatch):
    monkeypatch.setattr("tabdet.table.schema.MAX_LEVELS", 4)
    with pytest.raises(ValueError, match=r"5 categories in .*town"):
        cases.fit("boost-binary")


def test_a_sparse_matrix():
    with pytest.raises(ValueError, match=r"dense table.*GB"):
        tabdet.BoostRegressor().fit(sparse.csr_array((5 * 10**6, 10**5)), np.zeros(5 * 10**6))


@pytest.mark.parametrize("name", ["boost-binary", "tabnet-regressor", "soft-regressor"])
def test_a_model(name, monkeypatch):
    monkeypatch.setattr("tabdet.memory.installed_memory", lambda: 1000)
    with pytest.raises(ValueError, match="but this machine has"):
        cases.fit(name)
