"""Initial values and per-weight optimiser factors for a member's flat weights."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from tabdet.exact import rng
from tabdet.exact.elementary import inverse_sqrt, sqrt
from tabdet.learning.gradient_settings import UpdateFactors
from tabdet.tabnet.program import Program


def update_factors(
    program: Program, *, anchoring: float = 0.0, pretrains: bool = False
) -> UpdateFactors:
    """`anchoring` (0 to 1) pulls an encoder towards its pretrained weights, for few labels."""
    rates = torch.ones(program.n_weights, dtype=torch.float64)
    # NumPy's zeros take no memory until they are written.
    decays, pulls = torch.zeros_like(rates), torch.from_numpy(np.zeros(program.n_weights))
    for name, layer in program.layers.items():
        decays[layer.start : layer.bias] = 1.0 if layer.has_bias else 0.3
        if name == "numbers":  # A column's pieces and missing flag overfit first.
            decays[layer.start : layer.bias].view(layer.shape)[..., 1:] *= 0.3
            slowing = 0.9 if pretrains else 0.97 * anchoring
            rates[layer.start : layer.bias].view(layer.shape)[..., 1:] *= 1 - slowing
    if anchoring:
        pulls[: program.layers["head"].start] = 0.007 * anchoring * anchoring
    return UpdateFactors(rates, decays, pulls)


def initial(program: Program, seed: int, member: int) -> Tensor:
    """Masks start uniform, and a number's embedding starts as a straight line."""
    deviations = torch.zeros(program.n_weights, dtype=torch.float64)
    for name, layer in program.layers.items():
        matrix = deviations[layer.start : layer.bias].view(layer.shape)
        if name == "numbers":
            matrix[..., 0] = 0.5
        elif not layer.has_bias:
            matrix[:, 1:] = 0.5
        elif not name.endswith("attention"):
            matrix[:] = inverse_sqrt(float(layer.shape[2])) * (0.1 if name == "head" else 1.0)
    uniform = rng.uniform(rng.stream(seed, "weights", member), torch.arange(len(deviations)))
    return (uniform - 0.5) * sqrt(12.0) * deviations + 0.0
