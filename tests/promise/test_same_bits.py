"""Nothing in this file may change a fingerprint or a prediction, except another seed or data."""

import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from joblib import Parallel, delayed
from scipy import sparse

from tabdet.verify import checks
from tabdet.verify.checks import identify
from tests import cases
from tests.processes import run_python

every_model = pytest.mark.parametrize("name", cases.MODELS)
every_family = pytest.mark.parametrize("name", ["boost-text", "tabnet-text", "soft-features"])
RECORDED = checks.recorded()


@every_model
def test_both_kernels_give_the_recorded_model(name, kernels):
    assert identify(cases.fit(name)) == RECORDED[name]


@every_model
@pytest.mark.slow
def test_earlier_fit_and_global_state(name):
    model, X, y, weight = cases.case(name)
    model.fit(X[:200], y[:200], **cases.queries(name, X[:200]))
    random.seed(1), np.random.seed(2), torch.manual_seed(3)
    torch.set_default_dtype(torch.float64)
    try:
        with torch.inference_mode():
            model.fit(X, y, sample_weight=weight, **cases.queries(name, X))
            assert identify(model) == RECORDED[name]
    finally:
        torch.set_default_dtype(torch.float32)


@every_model
@pytest.mark.slow
def test_another_seed_gives_another_model(name):
    assert cases.fit(name, random_state=1).fingerprint_ != RECORDED[name]["fingerprint"]


@every_family
@pytest.mark.slow
def test_a_drawn_seed_is_recorded(name):
    first, second = cases.fit(name, random_state=None), cases.fit(name, random_state=None)
    assert first.fingerprint_ != second.fingerprint_
    again = cases.fit(name, random_state=first.settings_["random_state"])
    assert again.fingerprint_ == first.fingerprint_


@every_model
@pytest.mark.slow
def test_threads(name):
    # Enough rows for every kernel to be shared out.
    n_rows, size = (70_000, {"n_estimators": 2}) if "boost" in name else (3000, {"batch_size": 700})
    size = {} if "blend" in name else size
    found = [identify(cases.fit(name, n_rows, n_jobs=n, **size)) for n in (1, 2, 7)]
    assert found[0] == found[1] == found[2]


@every_model
def test_row_order(name):
    model, X, y, weight = cases.case(name)
    order = np.random.default_rng(0).permutation(len(X))
    X, y, weight = X.iloc[order], y[order], weight[order]
    model.fit(X, y, sample_weight=weight, **cases.queries(name, X))
    assert identify(model) == RECORDED[name]


@every_family
def test_row_order_with_groups_and_an_eval_set(name):
    model, X, y, _ = cases.case(name)
    groups, order = np.arange(len(X)) % 17, np.random.default_rng(0).permutation(len(X))
    first = model.fit(X, y, groups=groups).fingerprint_
    assert model.fit(X.iloc[order], y[order], groups=groups[order]).fingerprint_ == first
    first = model.fit(X[:300], y[:300], eval_set=(X[300:], y[300:])).history_["valid_loss"]
    backwards = model.fit(X[299::-1], y[299::-1], eval_set=(X[:299:-1], y[:299:-1]))
    assert backwards.history_["valid_loss"] == first


def test_row_order_when_bins_come_from_a_sample():
    model, X, y, _ = cases.case("boost-binary", 120_000, n_estimators=2)
    assert model.fit(X, y).fingerprint_ == model.fit(X[::-1], y[::-1]).fingerprint_


@every_family
@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        pa.Table.from_pandas,
        lambda X: X.to_numpy(object),
        lambda X: X.convert_dtypes().astype({"town": "category", "day": "datetime64[s]"}),
        lambda X: X.rename(columns=str.upper),
    ],
)
@pytest.mark.slow
def test_containers(name, convert):
    model, X, y, weight = cases.case(name)
    model.fit(convert(X), list(y), sample_weight=pd.Series(weight))
    assert model.fingerprint_ == RECORDED[name]["fingerprint"]
    assert np.array_equal(cases.outputs(model, convert(X)), cases.outputs(cases.fit(name), X))


@pytest.mark.parametrize("name", ["boost-multiclass", "tabnet-fine-tuned", "soft-features"])
@pytest.mark.slow
def test_numeric_containers(name):
    model, _, y, _ = cases.case(name)
    X = np.round(cases.pseudo_random(400, 4) * 2)  # with zeros of both signs
    forms = [X, X.astype(np.float32), X.astype(int), np.asfortranarray(X), sparse.csr_array(X)]
    assert len({model.fit(form, y).fingerprint_ for form in forms}) == 1


@every_model
@pytest.mark.slow
def test_other_rows_in_a_prediction(name, kernels):
    model, X = cases.fit(name), cases.case(name)[1]
    X.loc[5, "size"] = 1e300
    together = cases.all_outputs(model, X)
    for rows in (slice(0, 1), slice(7, 20), slice(None, None, -3)):
        assert cases.all_outputs(model, X[rows]).tobytes() == together[rows].tobytes()


@pytest.mark.slow
def test_fits_in_overlapping_threads():
    with ThreadPoolExecutor(3) as pool:
        found = pool.map(lambda name: identify(cases.fit(name, n_jobs=2)), cases.MODELS)
        assert list(found) == [RECORDED[name] for name in cases.MODELS]
    assert not torch.are_deterministic_algorithms_enabled()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("backend", ["loky", "multiprocessing"])
@pytest.mark.slow
def test_joblib_workers(backend):
    cases.fit("boost-multiclass", n_jobs=2)  # A forked child must cope with a used thread pool.
    names = ["boost-multiclass", "tabnet-regressor"]
    models = Parallel(2, backend=backend, timeout=300)(
        delayed(cases.fit)(n, n_jobs=2) for n in names
    )
    assert [identify(model) for model in models] == [RECORDED[name] for name in names]


@pytest.mark.parametrize("kernel_choice", ["numba", "torch"])
@pytest.mark.slow
def test_plain_instruction_set_and_hash_seed(kernel_choice):
    result = run_python(
        *("-m", "tabdet", "verify"),
        ATEN_CPU_CAPABILITY="default",
        MKL_CBWR="COMPATIBLE",
        NUMBA_CPU_NAME="generic",
        PYTHONHASHSEED="12345",
        TZ="Asia/Kathmandu",
        LC_ALL="C",
        TABDET_KERNELS=kernel_choice,
    )
    assert result.stdout.count("same") == len(RECORDED)


@pytest.mark.slow
def test_install_with_nowhere_to_cache():
    # Root can write anywhere, so the folders are made to refuse in the place where numba asks.
    script = """
import numba.core.caching
def refuse(self): raise PermissionError
numba.core.caching._CacheLocator.ensure_cache_path = refuse
from tests import cases
from tabdet.trees.predict_kernels import add_leaf_values
assert add_leaf_values.stats.cache_path is None
print(cases.fit("boost-binary").fingerprint_)
"""
    assert run_python("-c", script).stdout.strip() == RECORDED["boost-binary"]["fingerprint"]
