"""The sections of `speed.py` in which tabdet is its own peer, or the processor is."""

import os
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Iterator
from functools import partial
from typing import Any

import numba
import numpy as np
import psutil
import torch
from measuring import Row, measure

import tabdet
from tabdet.parallel import threads
from tabdet.tabnet.program import LINEAR
from tabdet.trees.growth_rules import NARROW, Growth
from tabdet.trees.histogram_kernels import Chunk, Source, add_rows
from tabdet.verify import workloads
from tabdet.verify.workloads import Workload

_FIRST_FIT = """
import time, numpy, tabdet
X, start = numpy.random.default_rng(0).normal(size=(500, 5)), time.perf_counter()
tabdet.{}Regressor(verbose=0, {}).fit(X, X[:, 0]).predict(X)
print(time.perf_counter() - start)
"""
_SHORT_FITS = {
    "Boost": "n_estimators=10",
    "TabNet": "max_epochs=2",
    "SoftForest": "n_estimators=10, max_epochs=2",
}


def cost_of_exactness(options: Any) -> Iterator[Row]:
    for work in [work.scaled(options.scale) for work in workloads.NETWORKS]:
        rows, seconds = work.generate(work.rows, 0), {}
        for arithmetic in ("exact", "native"):
            fit = workloads.our_network(work, options.device, arithmetic=arithmetic)
            fit(*work.generate(1100, 2))
            seconds[arithmetic] = measure(fit, *rows).seconds
        yield {"work": str(work), "exact time over native": seconds["exact"] / seconds["native"]}


def first_fits(options: Any) -> Iterator[Row]:
    """With the import of torch and Lightning, in processes that share a new cache of kernels."""
    for family, settings in _SHORT_FITS.items():
        with tempfile.TemporaryDirectory() as cache:
            command = [sys.executable, "-c", _FIRST_FIT.format(family, settings)]
            run = partial(subprocess.check_output, env=os.environ | {"NUMBA_CACHE_DIR": cache})
            yield {"family": family, "first, s": float(run(command)), "later": float(run(command))}


def scaling(options: Any) -> Iterator[Row]:
    families = {
        "Boosting": (Workload(200_000, 20), partial(workloads.our_forest, n_estimators=40)),
        "TabNet": (Workload(40_000, 20, 7, width=8), partial(workloads.our_network, max_epochs=2)),
    }
    for family, (small, fit_for) in families.items():
        small = small.scaled(options.scale)
        fit = fit_for(small, options.device)
        fit(*small.generate(1100, 2))
        base = measure(fit, *small.generate(small.rows, 0))
        for axis in ("rows", "columns"):
            work = small._replace(**{axis: 10 * getattr(small, axis)})
            run = measure(fit, *work.generate(work.rows, 0))
            yield {
                "work": f"{family}, {small}",
                "ten times the": axis,
                "time": run.seconds / base.seconds,
                "memory": run.megabytes / max(1, base.megabytes),
            }


def hot_loops(options: Any) -> Iterator[Row]:
    """On one thread. A core can store one histogram cell in a cycle."""
    cycles_per_second = psutil.cpu_freq().current * 1e6
    for n_columns, n_bins in ((10, 64), (64, 256)):
        share = _updates_per_second(n_columns, n_bins) / cycles_per_second
        loop = f"histograms of {n_columns} columns of {n_bins} bins"
        yield {"loop": loop, "limit": "an update in each nominal cycle", "share": share}
    n_threads = torch.get_num_threads()
    torch.set_num_threads(1)
    square = torch.ones(1000, 1000, dtype=torch.float64)
    peak = 1000**3 / _least_seconds(lambda: square @ square)
    for width in (8, 64):
        loop, share = f"TabNet of width {width}, both passes", _products_per_second(width) / peak
        yield {"loop": loop, "limit": "torch's float64 matmul", "share": share}
    torch.set_num_threads(n_threads)


def _least_seconds(call: Any) -> float:
    return min(timeit.repeat(call, number=1, repeat=20))


def _updates_per_second(n_columns: int, n_bins: int, n_rows: int = 2**14) -> float:
    random = np.random.default_rng(0)
    bins = random.integers(n_bins, size=(n_rows, n_columns), dtype=np.uint8)
    first_word = np.arange(n_columns + 1) * (2 * n_bins + 8)
    source = Source(bins, bins.T.copy(), first_word, *random.random((2, n_rows), np.float32))
    arrays = np.zeros(first_word[-1], np.int64), source, np.arange(n_rows, dtype=np.uint32)
    growth = Growth._make(1.0 if "scale" in name else 1 for name in Growth._fields)
    growth = growth._replace(cell_words=NARROW)

    @numba.njit(_nrt=False)
    def run(arrays: Any, growth: Growth, chunk: Chunk) -> None:
        add_rows(*arrays, range(n_columns), growth, chunk)

    return bins.size / _least_seconds(partial(run, arrays, growth, Chunk.new(0)))


def _products_per_second(width: int, n_rows: int = 1024) -> float:
    shape = {"n_d": width, "n_a": width, "n_steps": 3, "n_shared": 2, "n_independent": 2}
    network = tabdet.nn.TabNet([0] * 54, 7, numeric_embedding=None, **shape)
    X = torch.randn(n_rows, 54, dtype=torch.float64)
    products = sum(
        op.groups * op.size * op.width for op in network._program.ops if op.kind == LINEAR
    )
    with threads.limited_to(1):
        return 3 * products * n_rows / _least_seconds(lambda: network(X).sum().backward())
