"""A loop whose length depends on the rows, written so that an export can record it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import wrap_torch_function

# (count, *state) to: whether to go on, a tensor to keep, and the next state
Step = Callable[..., tuple[Any, Tensor, tuple[Tensor, ...]]]


@wrap_torch_function(lambda step, state, most: state)
def scan(step: Step, state: tuple[Tensor, ...], most: int) -> tuple[Tensor, tuple[Tensor, ...]]:
    """Step at least once and at most `most` times. `count` is a float that starts at 0.

    Returns what the steps kept, stacked, and the last state.
    """
    kept = []
    for count in range(most):
        goes_on, own, state = step(float(count), *state)
        kept.append(own)
        if not goes_on:
            break
    return torch.stack(kept), state
