"""Any number of workers, with any share of the rows, gives the model of one."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping
from sklearn.model_selection import GroupKFold, KFold

from tabdet import exact
from tabdet.parallel.process_group import WorkerError
from tabdet.parallel.rendezvous import Rendezvous
from tabdet.training.strategy import Workers
from tabdet.verify import checks
from tests import cases

pytestmark = pytest.mark.slow

RECORDED = checks.recorded()
BOOSTED = [name for name in cases.MODELS if name.startswith("boost")]


def fit_in_group(store, rank, size, model, *data, **more):
    with Rendezvous(size, str(store)).joined(rank) as group:
        model._trainer_options = {"strategy": Workers([torch.device("cpu")], group=group)}
        return model.set_params(n_jobs=1).fit(*data, **more)


def awkward_owners(X, y, size):
    """Rank 0 lacks a class and a town, rank 1 of three or more has no row, and copies are apart."""
    rows = np.arange(len(X))
    is_first = (
        (y.astype(str) != "top").reshape(len(y), -1).all(1)
        & (X["town"] != "Ely").to_numpy()
        & (rows % 3 == 0)
    )
    return np.where(is_first, 0, size - 1 - rows % max(1, size - 2))


def work(rank, folder):
    for size in [size for size in (2, 3, 4) if rank < size]:
        for name in dict.fromkeys(
            [*list(cases.MODELS)[size % 3 :: 3], "soft-features", "boost-text", "blend-multiclass"]
        ):  # every family
            model, X, y, weight = cases.case(name)
            own = awkward_owners(X, y, size) == rank if name in BOOSTED else slice(None)
            more = {"sample_weight": weight[own], "sharded": name in BOOSTED}
            more |= cases.queries(name, X[own])
            if getattr(model, "pretrainer", None):
                first = folder / f"encoder{size}"
                fit_in_group(first, rank, size, model.pretrainer, X, sample_weight=weight)
            fit_in_group(folder / f"{name}{size}", rank, size, model, X[own], y[own], **more)
            assert checks.identify(model) == RECORDED[name], (name, size)


def test_two_three_and_four_processes(tmp_path):
    assert torch.multiprocessing.spawn(work, (tmp_path,), nprocs=4) is None


@pytest.fixture
def group(tmp_path):
    """Fits `make(rank)` in a thread for each rank. It gives an estimator, X, y and keywords."""

    def run(size, make):
        def one(rank):
            model, X, y, more = make(rank)
            return fit_in_group(tmp_path / "store", rank, size, model, X, y, **more)

        with ThreadPoolExecutor(size) as pool:
            fits = [pool.submit(one, rank) for rank in range(size)]
        # A failure of its own says more than the loss of another worker.
        for fit in sorted(fits, key=lambda fit: isinstance(fit.exception(), WorkerError)):
            fit.result()
        return [fit.result() for fit in fits]

    return run


@pytest.mark.parametrize(
    "name",
    [
        "boost-features",
        "boost-own-loss",
        "boost-ranker",
        "boost-survival",
        "tabnet-multiclass",
        "soft-regressor",
    ],
)
def test_plain_torch_kernels(name, group, monkeypatch):
    """And gloo alone, as between machines."""
    monkeypatch.setenv("TABDET_KERNELS", "torch")
    monkeypatch.delattr("os.posix_fallocate", raising=False)  # as on macOS and Windows

    def make(rank):
        model, X, y, weight = cases.case(name)
        own = awkward_owners(X, y, 3) == rank if name in BOOSTED else slice(None)
        more = {"sample_weight": weight[own], "sharded": name in BOOSTED}
        return model, X[own], y[own], more | cases.queries(name, X[own])

    assert {model.fingerprint_ for model in group(3, make)} == {RECORDED[name]["fingerprint"]}


@pytest.mark.parametrize("is_forecast", [False, True])
def test_survival_with_a_worker_that_has_no_event(is_forecast, group):
    random = np.random.default_rng(0)
    X, site = random.normal(size=(600, 3)), random.integers(12, size=600)
    y = np.column_stack([random.exponential(np.exp(-X[:, 0])), random.random(600) < 0.7])

    def make(own):
        model = cases.quick("Boost", "Survival", time_column=2 if is_forecast else None)
        return model, X[own], y[own], {"groups": site[own], "offset": X[own, 1]}

    def share(rank):
        *parts, more = make(y[:, 1] * (1 + np.arange(600) % 2) == rank)
        return *parts, more | {"sharded": True}

    model, *rows, more = make(slice(None))
    assert {each.fingerprint_ for each in group(3, share)} == {
        model.fit(*rows, **more).fingerprint_
    }


def worst_miss(y, prediction, weight):
    return (y - prediction).abs().max()


X, SIGNAL, WEIGHT = cases.table()
X, SIGNAL = X.iloc[np.arange(400) % 130], SIGNAL[np.arange(400) % 130]  # Copies lie far apart.
GROUPS = np.arange(400) % 23
EXTRAS = {
    "groups and offset": ({}, {"groups": GROUPS, "offset": WEIGHT}),
    "splitter": ({"inner_cv": GroupKFold(2)}, {"groups": GROUPS, "sample_weight": WEIGHT}),
    "splitter that parts copies": ({"inner_cv": KFold(3), "subsample": 0.5}, {}),
    "own metric": ({"stopping_metric": worst_miss, "patience": 1}, {}),
    "no curvature": (
        {"loss": lambda raw, y: (raw - y).abs() * (y > 1) + (raw - y) * (raw - y) * (y <= 1)},
        {},
    ),
    "huber": ({"loss": "huber", "max_subset_levels": 0}, {}),
    "quantile leaves": ({"loss": "absolute_error"}, {"sample_weight": WEIGHT}),
    "shortened leaves": ({"loss": lambda raw, y: exact.exp(raw) - raw * y * y}, {}),
    "wide cells": ({}, {"sample_weight": np.where(np.arange(400) == 7, 1e18, 1.0)}),
    "time": ({"time_column": "day"}, {}),
    "drawn seed": ({"random_state": None}, {}),
}


@pytest.mark.parametrize(
    ("extras", "has_eval_set"),
    [(name, False) for name in EXTRAS]
    + [(name, True) for name in EXTRAS if "splitter" not in name],
)
def test_options_that_span_rows(extras, has_eval_set, group):
    settings, columns = EXTRAS[extras]

    def make(rank):
        own = [slice(0, 30), slice(30, 30), slice(30, 400), slice(400)][rank]
        more = {name: column[own] for name, column in columns.items()}
        if has_eval_set:  # Only the first worker holds any of it.
            held = slice(50 * (rank % 3 == 0))
            more["eval_set"] = (
                X[held],
                SIGNAL[held] + 0.1,
                None,
                WEIGHT[held] if "offset" in more else None,
            )
        return (
            cases.case("boost-regressor", **settings)[0],
            X[own],
            SIGNAL[own],
            more | {"sharded": True},
        )

    models = group(3, make)
    alone, *data, more = make(3)
    alone.set_params(random_state=models[0].settings_["random_state"]).fit(*data, **more)
    for model in models:
        assert (model.fingerprint_, model.history_) == (alone.fingerprint_, alone.history_)
        assert model.validation_scores_ == alone.validation_scores_


def test_a_batch_with_fewer_rows_than_workers(group):
    def make(rank):
        return (
            cases.case("tabnet-options", batch_size=2, max_epochs=1)[0],
            X[:40],
            SIGNAL[:40] ** 2,
            {},
        )

    model, *data, _ = make(0)
    assert group(3, make)[0].fingerprint_ == model.fit(*data).fingerprint_


@pytest.mark.parametrize("name", ["boost-binary", "tabnet-multiclass"])
def test_one_workers_callback_stops_all(name, group):
    def make(rank):
        stopper = EarlyStopping("valid_accuracy", min_delta=1, patience=1, mode="max")
        limit = {"n_estimators": 50} if name in BOOSTED else {"max_epochs": 9}
        model, X, y, _ = cases.case(name, callbacks=[stopper] * (rank % 2 == 0), **limit)
        own = slice(rank, None, 2) if name in BOOSTED and rank < 2 else slice(None)
        return model, X[own], y[own], {"sharded": name in BOOSTED}

    first, second = group(2, make)
    alone, *data, _ = make(2)
    assert first.fingerprint_ == second.fingerprint_ == alone.fit(*data).fingerprint_
    assert len(second.history_["valid_loss"]) == (20 if name in BOOSTED else 2)
    assert first.callbacks[0].best_score == alone.callbacks[0].best_score


@pytest.mark.parametrize("name", ["learning_rate", "checkpoint_dir"])
def test_workers_that_were_told_different_things(name, group, tmp_path):
    def make(rank):
        own = {name: {"learning_rate": 0.5, "checkpoint_dir": tmp_path}[name]} if rank else {}
        return cases.case("boost-regressor", **own)[0], X, SIGNAL, {"sharded": True}

    with pytest.raises(ValueError, match=f"differ in {name}"):
        group(2, make)


def test_a_shard_needs_a_group(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(ValueError, match="needs n_workers"):
        cases.case("boost-regressor")[0].fit(X, SIGNAL, sharded=True)
