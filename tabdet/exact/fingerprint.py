"""A SHA-256 over plain values and tensors that ignores device, layout and key order."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from torch import Tensor


def digest(description: Any, tensors: Mapping[str, Tensor]) -> str:
    """`description` is anything that JSON can hold."""
    arrays = {name: tensor.numpy(force=True) for name, tensor in sorted(tensors.items())}
    shapes = {name: [array.dtype.name, array.shape] for name, array in arrays.items()}
    sha = hashlib.sha256(json.dumps([description, shapes], sort_keys=True).encode())
    for array in arrays.values():
        sha.update(array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes())
    return sha.hexdigest()
