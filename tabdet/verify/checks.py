"""Hashes of the exact primitives and of the reference models, and those that were recorded."""

from __future__ import annotations

import hashlib
import json
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

import tabdet
from tabdet.exact import devices
from tabdet.files.file_rows import unread
from tabdet.table.table import Rows
from tabdet.verify import models

RECORD = Path(__file__).with_name("fingerprints.json")


def recorded() -> dict[str, dict[str, str]]:
    return json.loads(RECORD.read_text("utf-8"))


def run(device: str = "cpu") -> Iterator[tuple[str, dict[str, str]]]:
    """Primitives come first, since a fault in one explains any that follow."""
    x = devices.probe().to(device)
    for name, primitive in devices.PRIMITIVES.items():
        yield name, {"values": _hash(primitive(x).numpy(force=True))}
    for name in models.MODELS:
        model, X, y, weight = models.case(name, device=device)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            # Too few rounds to converge, on purpose.
            model.fit(X, y, sample_weight=weight, **models.queries(name, X))
        yield name, identify(model)
    yield from _other_sources(device)


def _other_sources(device: str) -> Iterator[tuple[str, dict[str, str]]]:
    """A sparse matrix that is large enough to stay so, and a worker's share of a file."""
    u = models.pseudo_random(1100, 1000)
    X = np.where(abs(u) > 0.98, u, 0.0)
    y = X[:, 0] + X[:, 1] * u[:, 2]
    settings: Any = models.TREES | {"n_members": 1, "validation_fraction": None, "device": device}
    model = tabdet.BoostRegressor(**settings).fit(sparse.csr_array(X), y)
    yield "boost-sparse", {"fingerprint": model.fingerprint_}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        np.savetxt(path, u[:, :3], "%.20f", ",", header="a,b,y", comments="")
        model.fit(unread(Rows(path, "y")).X.share(0, 2), None)
    yield "boost-file", {"fingerprint": model.fingerprint_}


def identify(model: Any) -> dict[str, str]:
    predictions = models.all_outputs(model, models.rows_for(model)[:100])
    return {"fingerprint": model.fingerprint_, "predictions": _hash(predictions)}


def _hash(values: np.ndarray) -> str:
    return hashlib.sha256(values.astype("<f8").tobytes()).hexdigest()
