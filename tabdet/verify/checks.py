"""Hashes of the exact primitives and of the reference models, and those that were recorded."""

from __future__ import annotations

import hashlib
import json
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from tabdet.exact import devices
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
            model.fit(X, y, sample_weight=weight)  # Too few rounds to converge, on purpose.
        yield name, identify(model)


def identify(model: Any) -> dict[str, str]:
    predictions = models.all_outputs(model, models.rows_for(model)[:100])
    return {"fingerprint": model.fingerprint_, "predictions": _hash(predictions)}


def _hash(values: np.ndarray) -> str:
    return hashlib.sha256(values.astype("<f8").tobytes()).hexdigest()
