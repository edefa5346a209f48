"""What the memory guard expects of a fit is near to what the fit takes."""

import json
import sys

import pytest

from tests.processes import run_python

NETWORK = {"max_epochs": 1}
SMALL = NETWORK | {"n_d": 4, "n_a": 4, "numeric_embedding": None}
SOFT = NETWORK | {"n_estimators": 3, "max_leaf_nodes": 8, "boosting_rate": 0.1, "batch_size": 4096}
TREES = {"n_estimators": 2, "max_leaf_nodes": 31, "learning_rate": 0.1, "splitter": "best"}
TREES |= {"n_pairs": 0, "n_crosses": 0, "l2_regularization": 1}
FITS = {  # estimator, rows, columns, entries in a row if it is sparse, classes, settings
    "long": ("TabNetClassifier", 600_000, 10, 0, 2, SMALL | {"batch_size": 2048}),
    "wide": ("TabNetClassifier", 50, 1000, 0, 2, NETWORK),
    "members": ("TabNetClassifier", 1000, 20, 0, 2, NETWORK | {"n_members": 40}),
    "classes": ("TabNetClassifier", 15_000, 10, 0, 300, SMALL),
    "pretrainer": ("TabNetPretrainer", 300, 500, 0, 2, NETWORK),
    "soft": ("SoftForestClassifier", 600_000, 10, 0, 2, SOFT),
    "long trees": ("BoostClassifier", 1_000_000, 30, 0, 2, TREES),
    "wide trees": ("BoostClassifier", 2000, 2000, 0, 2, TREES),
    "trees of many classes": ("BoostClassifier", 20_000, 5, 0, 100, TREES | {"n_estimators": 1}),
    "sparse trees": ("BoostClassifier", 50_000, 20_000, 60, 2, TREES),
}
MEASURE = """
import json, re, sys, warnings
from pathlib import Path
import numpy as np, scipy.sparse, tabdet
from tabdet import memory
from tabdet.soft import footprint as soft
from tabdet.tabnet import footprint as network
from tabdet.trees import footprint as trees

def peak():
    return 1024 * int(re.findall(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[0])

def fit(X, n_classes):
    model = getattr(tabdet, name)(n_jobs=1, verbose=0, random_state=0, **settings)
    model.fit(X, np.arange(X.shape[0]) % n_classes)

warnings.simplefilter("ignore")
name, n_rows, n_columns, n_entries, n_classes, settings = json.loads(sys.argv[1])
if n_entries:
    X = scipy.sparse.random_array((n_rows, n_columns), density=n_entries / n_columns, rng=0).tocsr()
else:
    X = np.random.default_rng(0).standard_normal((n_rows, n_columns), np.float32)
estimates = []
for module in (soft, network, trees):
    module.require_memory = lambda n_bytes, *_: estimates.append(n_bytes + memory.held_memory())
fit(X[:300] if n_entries else X[:300, :8].copy(), min(n_classes, 3))  # Load libraries and kernels.
estimates.clear()
Path("/proc/self/clear_refs").write_text("5")
before, held = peak(), memory.held_memory()
fit(X, n_classes)
print((max(estimates) - held) / (peak() - before))
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can reset a process's peak")
@pytest.mark.parametrize("name", FITS)
def test_the_estimate_is_near_the_peak(name):
    # With a fixed threshold, glibc gives large arrays back at once, whatever came before.
    result = run_python("-c", MEASURE, json.dumps(FITS[name]), MALLOC_MMAP_THRESHOLD_="1000000")
    assert 0.75 < float(result.stdout) < 1.6
