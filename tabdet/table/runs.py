"""Runs of equal values in a sorted vector."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor


def starts(ordered: np.ndarray) -> np.ndarray:
    """A mask of the first entry of each run."""
    is_first = np.ones(len(ordered), bool)
    is_first[1:] = ordered[1:] != ordered[:-1]
    return is_first


def distinct(values: np.ndarray) -> np.ndarray:
    """`np.unique` for values without NaN. That hashes integers, which takes many times as long."""
    ordered = np.sort(values)
    return ordered[starts(ordered)]


def starts_in_tensor(ordered: Tensor) -> Tensor:
    """`starts`, on any device."""
    return torch.cat([ordered[:1] == ordered[:1], ordered[1:] != ordered[:-1]])


def numbers(ordered: Tensor) -> Tensor:
    """For each entry, the number of its run, from 0."""
    return starts_in_tensor(ordered).cumsum(0) - 1
