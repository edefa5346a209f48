"""Randomness without state: a draw is a hash of a named stream and an integer key."""

from __future__ import annotations

import hashlib

import numpy as np
import torch
from torch import Tensor

from tabdet.exact.compiler import formula, kernel, use_kernels
from tabdet.exact.primitives import Values, to_float, wrapping_multiply

_KEYS_IN_CACHE = 2**15


def stream(seed: int, purpose: str, *steps: int) -> int:
    """The int64 that names one use of randomness, such as (seed, "subsample", round)."""
    name = "/".join([purpose, *map(str, map(int, (seed, *steps)))])
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:8], "little", signed=True)


@formula
def mix(word: Values) -> Values:
    """SplitMix64's finaliser: a one-to-one scramble of 64-bit words."""
    # `>>` copies the sign bit, which the masks clear again.
    word = wrapping_multiply(word ^ ((word >> 30) & (2**34 - 1)), -0x40A7B892E31B1A47)
    word = wrapping_multiply(word ^ ((word >> 27) & (2**37 - 1)), -0x6B2FB644ECCEEE15)
    return word ^ ((word >> 31) & (2**33 - 1))


@formula
def draw(source: Values, keys: Values) -> Values:
    """An int64 for each key, which may be a counter. Distinct keys never tie."""
    return mix(mix(keys) ^ source)


def draw_each(source: int, keys: Tensor) -> Tensor:
    """`draw` for a long vector, in pieces, whose temporaries stay in the cache."""
    result = torch.empty_like(keys)
    for own, part in zip(result.split(_KEYS_IN_CACHE), keys.split(_KEYS_IN_CACHE), strict=True):
        own.copy_(draw(source, part))
    return result


def uniform(source: int, keys: Tensor) -> Tensor:
    """A float64 in [0, 1) for each key."""
    return to_float(draw(source, keys) & (2**53 - 1)) * (1 / 2**53)


def shuffled(source: int, keys: Tensor) -> Tensor:
    """Indices that put the keys in a random order, which does not depend on their given order."""
    return torch.argsort(draw(source, keys), stable=True)


@formula
def is_chosen(source: Values, keys: Values, threshold: Values) -> Values:
    """A Bernoulli draw for each key, which must be a hash. `threshold` is `threshold_for(rate)`."""
    return (mix(keys ^ source) & (2**32 - 1)) < threshold


def threshold_for(rate: float) -> int:
    return round(rate * 2**32)


def choose(source: int, keys: Tensor, rate: float) -> Tensor:
    """`is_chosen` for a vector of keys."""
    if not use_kernels(keys.device):
        return is_chosen(source, keys, threshold_for(rate))
    chosen = torch.empty(len(keys), dtype=torch.bool)
    _choose_kernel(source, keys.numpy(), threshold_for(rate), chosen.numpy())
    return chosen


@kernel
def _choose_kernel(source: int, keys: np.ndarray, threshold: int, chosen: np.ndarray) -> None:
    for i in range(len(keys)):
        chosen[i] = is_chosen(source, keys[i], threshold)
