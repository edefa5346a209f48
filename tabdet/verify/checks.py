"""Hashes of the exact primitives and of the reference models, and those that were recorded."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tabdet import exact
from tabdet.exact import streams
from tabdet.verify import models

RECORD = Path(__file__).with_name("fingerprints.json")

# Each takes a square matrix with entries in (-1, 1).
PRIMITIVES: dict[str, Callable[[Tensor], Tensor]] = {
    "rounding": lambda x: (x * x.T + x) / (x.T + 2.0) + x.float().double(),
    "denormals": lambda x: x * 1e-300 * 1e-15 + x.T * 1e-310,
    "exp": lambda x: exact.exp(x * 700.0),
    "log": lambda x: exact.log(x.abs()),
    "sqrt": lambda x: exact.sqrt(x.abs()),
    "sigmoid": lambda x: exact.sigmoid(x * 40.0),
    "sum": lambda x: exact.sum(x * x * x, 0),
    "matmul": lambda x: exact.matmul(x, x),
    "random streams": lambda x: streams.uniform(1, (x * 2.0**50).long()),
}


def recorded() -> dict[str, dict[str, str]]:
    return json.loads(RECORD.read_text("utf-8"))


def run(device: str = "cpu") -> Iterator[tuple[str, dict[str, str]]]:
    """Primitives come first, since a fault in one explains any that follow."""
    x = torch.from_numpy((models.pseudo_random(256, 256) + 1e-7) * 0.999).to(device)
    for name, primitive in PRIMITIVES.items():
        yield name, {"values": _hash(primitive(x).numpy(force=True))}
    for name in models.MODELS:
        model, X, y, weight = models.case(name, device=device)
        yield name, identify(model.fit(X, y, sample_weight=weight))


def identify(model: Any) -> dict[str, str]:
    predictions = models.all_outputs(model, models.table()[0][:100])
    return {"fingerprint": model.fingerprint_, "predictions": _hash(predictions)}


def _hash(values: np.ndarray) -> str:
    return hashlib.sha256(values.astype("<f8").tobytes()).hexdigest()
