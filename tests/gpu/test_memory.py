"""What `device="auto"` expects of a GPU's memory is above the stand-in's peak, and near to it."""

import gc
import operator

import numpy as np
import pytest
import torch

import tabdet
from tabdet.learning import gpu_memory
from tabdet.verify import checks
from tests import cases

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:No member validates")]

TREES = {"n_estimators": 2, "max_leaf_nodes": 4, "learning_rate": 0.1, "max_bins": 15}
TREES |= {"n_crosses": 0, "l2_regularization": 1} | cases.models.UNTRIED
NETWORK = {"max_epochs": 1, "n_d": 4, "n_a": 4, "n_steps": 1, "n_shared": 1, "n_independent": 1}
NETWORK |= {"batch_size": 256}
ONE, ALL_ROWS = {"n_members": 1}, {"n_members": 1, "validation_fraction": None}
BLEND = {"estimators": [TREES | {"model": "Boost"}] * 2, "n_members": 2}
FITS = {  # estimator, rows, columns, classes, settings
    "long": ("BoostRegressor", 50_000, 5, 0, TREES | ALL_ROWS),
    "wide": ("BoostClassifier", 4000, 100, 2, TREES | ONE | {"max_leaf_nodes": 31}),
    "members": ("BoostClassifier", 10_000, 5, 2, TREES | {"n_members": 8}),
    "50 classes": ("BoostClassifier", 4000, 3, 50, TREES | {"n_members": 3}),
    "scores": ("BoostClassifier", 30_000, 3, 2, TREES | ONE | {"validation_fraction": 0.5}),
    "refitted leaves": ("BoostRegressor", 30_000, 3, 0, TREES | ALL_ROWS | {"loss": "quantile"}),
    "warm start": ("BoostRegressor", 30_000, 3, 0, TREES | ALL_ROWS | {"warm_start": True}),
    "networks": ("TabNetClassifier", 1200, 10, 20, NETWORK | {"n_members": 2}),
    "weights": ("TabNetRegressor", 20, 3, 0, NETWORK | ONE | {"n_d": 99, "max_epochs": 4}),
    "pretrainer": ("TabNetPretrainer", 1200, 20, 2, NETWORK),
    "blend": ("BlendClassifier", 4000, 3, 7, BLEND | {"validation_fraction": 0.6}),
}


class Replaying:
    """The stand-in's graph keeps all its temporaries, whereas CUDA's uses their memory again."""

    def __init__(self, function, inputs):
        self._function, self._inputs, self._output = function, inputs, function(*inputs)

    def __call__(self, *arguments):
        return self._function(*map(torch.Tensor.copy_, self._inputs, arguments))


@pytest.mark.parametrize("name", FITS)
def test_the_estimate_is_above_the_peak_and_near_it(name, chosen_gpu, monkeypatch):
    gpu, estimates, peaks = chosen_gpu, [], []  # by stage

    def note(estimate, purpose, device):
        if device.type == "cuda":
            estimates.append(gpu.n_bytes + estimate())
            peaks.append(gpu.peak_bytes)
            gpu.peak_bytes = 0

    monkeypatch.setattr(gpu_memory, "require_room", note)
    monkeypatch.setattr("tabdet.tabnet.graph_pass._Graph", Replaying)
    monkeypatch.setattr("tabdet.trees.forest._CELLS_PER_CHUNK", 1)  # The reserve is for these.
    kind, n_rows, n_columns, n_classes, settings = FITS[name]
    X = np.random.default_rng(0).standard_normal((n_rows, n_columns), np.float32)
    y = np.arange(n_rows) % n_classes if n_classes else X[:, 0]
    model = getattr(tabdet, kind)(device="cpu", n_jobs=1, verbose=0, **settings)
    if model.warm_start:
        model.fit(X, y).set_params(n_estimators=3)
    model.set_params(device="cuda").fit(X, y)
    before, *peaks = *peaks, gpu.peak_bytes
    assert before == 0 and all(map(operator.ge, estimates, peaks))
    assert max(estimates) < 3 * max(peaks)


@pytest.mark.parametrize("name", ["boost-binary", "tabnet-multiclass"])
def test_auto_puts_nothing_on_a_gpu_without_room(name, chosen_gpu, monkeypatch):
    monkeypatch.setattr(gc, "collect", int)  # for speed
    chosen_gpu.capacity = gpu_memory._RESERVE + 10_000
    with pytest.warns(UserWarning, match=r"to the CPU.* would take 0.3 GB, but 0.3 GB are free"):
        assert checks.identify(cases.fit(name)) == checks.recorded()[name]
    assert chosen_gpu.peak_bytes == 0


def test_a_gpu_that_was_asked_for_is_tried_whatever_the_estimate(chosen_gpu):
    chosen_gpu.capacity = gpu_memory._RESERVE
    cases.fit("boost-binary", device="cuda", n_estimators=1)
    assert chosen_gpu.peak_bytes > 0
