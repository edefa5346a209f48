import os
import time
from types import SimpleNamespace
from unittest import mock

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client

import tabdet
from tabdet.parallel.process_group import WorkerError
from tabdet.verify import checks
from tests import cases

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("dask")]


@pytest.fixture(scope="module")
def client():
    with Client(
        n_workers=3, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as client:
        yield client


def scattered(client, frame, n_workers, seed):
    """Shuffled rows in uneven partitions, one of them empty, dealt out to some of the workers."""
    random, workers = np.random.default_rng(seed), sorted(client.nthreads())[:n_workers]
    ends = [0, 0, *np.sort(random.integers(len(frame), size=5)), len(frame)]
    frame = frame.iloc[random.permutation(len(frame))]
    parts = [
        client.scatter(frame[ends[i] : ends[i + 1]], workers=workers[i % n_workers], hash=False)
        for i in range(7)
    ]
    return dd.from_delayed(parts, meta=frame[:0], verify_meta=False)


@pytest.mark.parametrize("n_workers", [2, 3])
@pytest.mark.parametrize("name", ["boost-features", "boost-quantile", "boost-forecast"])
def test_any_partitions_give_one_model(name, n_workers, client):
    model, X, y, weight = cases.case(name)
    table = scattered(client, X.assign(y=y, w=weight), n_workers, seed=n_workers)
    fitted = tabdet.dask.fit(client, model, table[list(X)], table["y"], sample_weight=table["w"])
    assert fitted is model and checks.identify(model) == checks.recorded()[name]


@pytest.mark.parametrize("name", ["boost-ranker", "boost-survival"])
def test_queries_and_risk_sets_span_partitions(name, client):
    model, X, y, weight = cases.case(name)
    targets, queries = dict(zip("ab", y.reshape(400, -1).T, strict=False)), cases.queries(name, X)
    table = scattered(client, X.assign(**targets, w=weight, **queries), 3, seed=0)
    more = {"sample_weight": table["w"]} | {each: table[each] for each in queries}
    tabdet.dask.fit(client, model, table[list(X)], table[list(targets)], **more)
    assert checks.identify(model) == checks.recorded()[name]


def test_each_worker_reads_a_share_of_files(client, tmp_path, monkeypatch):
    model, X, y, weight = cases.case("boost-multiclass")
    monkeypatch.chdir(tmp_path)
    X.assign(y=y, w=weight)[:300].to_parquet("t.parquet")
    X.assign(y=y)[300:].to_parquet("v.parquet")
    model.fit(X[:300], y[:300], sample_weight=weight[:300], eval_set=(X[300:], y[300:]))
    expected, arguments = model.fingerprint_, {"sample_weight": "w", "eval_set": ("v.parquet", "y")}
    assert tabdet.dask.fit(client, model, "t.parquet", "y", **arguments).fingerprint_ == expected


def test_arrays_an_eval_set_and_lazy_predictions(client):
    X = cases.pseudo_random(500, 3)
    y, lazy = X[:, 0] * X[:, 1], da.from_array(X, (90, 2))
    target = da.from_array(y, 90)
    model = tabdet.BoostRegressor(**cases.TREES)
    tabdet.dask.fit(client, model, lazy[:450], target[:450], eval_set=(lazy[450:], target[450:]))
    alone = tabdet.BoostRegressor(**cases.TREES).fit(X[:450], y[:450], eval_set=(X[450:], y[450:]))
    assert model.fingerprint_ == alone.fingerprint_
    ends = tabdet.dask.predict(model, lazy, "predict_interval", coverage=0.5)
    assert ends.shape == (500, 2) and np.array_equal(ends, alone.predict_interval(X, 0.5))


@pytest.mark.parametrize("name", ["boost-binary", "tabnet-multitask"])
def test_predict_serves_every_model(name):
    model, X = cases.fit(name), cases.table()[0]
    lazy, X = dd.from_pandas(X, 3).map_partitions(lambda part: part[part.index > 150]), X[151:]
    for method, expected in (
        ("predict", model.predict(X)),
        ("predict_proba", cases.outputs(model, X)),
    ):
        found = tabdet.dask.predict(model, lazy, method).compute(scheduler="sync")
        assert np.array_equal(found, expected)


def test_mistakes_are_named(client):
    X, y = da.zeros((100, 2), chunks=50), da.zeros(100, chunks=50)
    trees, network = tabdet.BoostRegressor(**cases.TREES), tabdet.TabNetRegressor()
    for arguments, message in [
        ((network, X, y), "trains boosted trees"),
        ((trees, X, np.zeros(100)), "y must be a Dask"),
        ((trees, X, y.rechunk(25)), "y has 4 partitions"),
        ((trees, X, y.rechunk(((40, 60),))), "partitions do not match"),
    ]:
        with pytest.raises(ValueError, match=message):
            tabdet.dask.fit(client, *arguments)
    table = scattered(client, pd.DataFrame({"x": [*range(99), np.inf], "y": 0}), 3, 0)
    with pytest.raises(ValueError, match="infinity in column 'x'"):
        tabdet.dask.fit(client, trees, table[["x"]], table["y"])


def pretend_gpus(visible, dask_worker):
    """Each worker sees the GPUs of its letters, and the fit ends by saying who took which."""
    own = visible[dask_worker.address]

    def report(model, options):
        strategy = options["strategy"]
        raise LookupError("".join(strategy._group.gather(own[strategy.root_device.index])))

    mock.patch("torch.cuda.device_count", lambda: len(own)).start()
    mock.patch("torch.cuda.get_device_properties", lambda i: SimpleNamespace(uuid=own[i])).start()
    mock.patch("tabdet.dask.run_with", report).start()


@pytest.mark.parametrize(
    ("device", "visible", "outcome"),
    [
        ("cuda", "abcd abcd abcd", "^abc$"),
        ("cuda:1", "abcd abcd abcd", "^bcd$"),
        ("cuda", "cdab abcd dabc", "^cad$"),  # as dask-cuda orders them
        ("cuda", "ab xy ab", "^axb$"),  # on two machines
        ("cuda", "abc ab a", "^cba$"),
        ("cuda", "ab ab ab", "needs a GPU for each Dask worker, .* worker 2, which sees 2"),
    ],
)
def test_each_worker_takes_a_gpu_of_its_own(device, visible, outcome, client):
    table = scattered(client, pd.DataFrame({"x": range(100), "y": range(100)}), 3, 0)
    before = client.run(lambda: dict(os.environ))
    client.run(pretend_gpus, dict(zip(sorted(before), visible.split(), strict=True)))
    try:
        with pytest.raises((LookupError, ValueError), match=outcome):
            tabdet.dask.fit(client, tabdet.BoostRegressor(device=device), table[["x"]], table["y"])
    finally:
        client.run(lambda: mock.patch.stopall())
    assert client.run(lambda: dict(os.environ)) == before


def test_the_first_worker_is_one_that_other_machines_can_reach():
    ranked = ["tcp://192.0.2.11:5", "tcp://[2001:db8::11]:5", "tcp://127.0.1.1:5", "tcp://[::1]:5"]
    assert tabdet.dask._by_rank(sorted(ranked)) == ranked


def test_a_worker_that_fails_before_they_have_met(client):
    def spoil():
        mock.patch.dict(os.environ, TABDET_TIMEOUT="soon").start()

    table = scattered(client, pd.DataFrame({"x": range(100), "y": range(100)}), 3, 0)
    client.run(spoil, workers=[max(client.nthreads())])
    deadline = time.monotonic() + 400  # The others' timeout is 600 s.
    try:
        with pytest.raises(ValueError, match="TABDET_TIMEOUT must be"):
            tabdet.dask.fit(client, tabdet.BoostRegressor(), table[["x"]], table["y"])
    finally:
        client.run(lambda: mock.patch.stopall())
    while any(client.run(lambda dask_worker: len(dask_worker.active_threads)).values()):
        time.sleep(0.05)
    assert time.monotonic() < deadline


def test_a_worker_that_dies(client):
    def fatal(raw, y):
        if (y == 99).any():
            os._exit(1)
        return (raw - y) ** 2

    table = scattered(client, pd.DataFrame({"x": range(100), "y": range(100)}), 3, 0)
    with pytest.raises(WorkerError):
        tabdet.dask.fit(client, tabdet.BoostRegressor(loss=fatal), table[["x"]], table["y"])
