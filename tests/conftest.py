import os
import warnings

import pytest
from hypothesis import settings

# Tests run in several processes, whose idle torch threads must not spin on each other's cores.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
os.environ.setdefault("MPLBACKEND", "agg")

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


@pytest.fixture(params=["numba", pytest.param("torch", marks=pytest.mark.slow)])
def kernels(request, monkeypatch):
    monkeypatch.setenv("TABDET_KERNELS", request.param)
    return request.param


@pytest.fixture
def one_thread(monkeypatch):
    """For long fits, whose threads would only compete with the other test process."""
    from tabdet.parallel import threads

    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    with threads.limited_to(1):
        yield


@pytest.fixture
def on_disk(monkeypatch):
    """Even a small file is read in many tiles, and kept on disk."""
    monkeypatch.setattr("tabdet.files.tiles._CELLS_IN_MEMORY", 0)
    monkeypatch.setattr("tabdet.files.tiles._CELLS_PER_TILE", 500)
    monkeypatch.setattr("tabdet.files.tiles._ROWS_PER_BAND", 90)
    monkeypatch.setattr("tabdet.table.stored_matrix._ROWS_PER_READ", 110)
    monkeypatch.setattr("tabdet.table.matrix._CELLS_PER_CHUNK", 1000)


@pytest.fixture
def kept_sparse(monkeypatch):
    """Even a small or full sparse matrix stays sparse."""
    monkeypatch.setattr("tabdet.table.sparse_matrix._FEWEST_CELLS", 0)
    monkeypatch.setattr("tabdet.table.sparse_matrix._CELLS_PER_ENTRY", 0)


@pytest.fixture
def no_warnings():
    """Any of tabdet's warnings fails the test, but for those of a fit that is cut short."""
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        warnings.filterwarnings("ignore", "The fit reached its limit")
        yield


@pytest.fixture
def gpu(monkeypatch):
    from tests.pretend_gpu import pretend_gpu

    with pretend_gpu(monkeypatch) as pretended:
        yield pretended
