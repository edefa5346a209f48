from functools import cache

import pytest


@pytest.fixture
def chosen_gpu(gpu, monkeypatch):
    """One that "auto" takes for any table, and that is spared the self-tests."""
    for family in ("boost", "tabnet"):
        monkeypatch.setattr(f"tabdet.estimators.{family}.suits_gpu", lambda *sizes: True)
    monkeypatch.setattr("tabdet.cuda.self_test.passes", cache(lambda *_: True))
    monkeypatch.setattr("tabdet.exact.devices.differing", lambda run: [])
    return gpu
