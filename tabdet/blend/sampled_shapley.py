"""Sampled Shapley values of a network within a blend.

Starting from each background row, the columns take the explained row's values one by one, and each
is credited with the change that it makes. These add up exactly, however few orders are tried.
"""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from tabdet.blend.model import Blend
from tabdet.exact import rng, sums
from tabdet.objectives.problem import Data
from tabdet.table import quantiles
from tabdet.tabnet.network import TabNet

_BACKGROUND_ROWS = 16
_CELLS_PER_CHUNK = 2**22


def background(data: Data, seed: int) -> Tensor:
    """(rows, inputs): evenly spaced quantiles of each column, in an order of its own, so that a
    model file holds no training row."""
    sample = np.sort(quantiles.sampled_columns(data.table, seed)[: data.inputs.shape[1]])
    slots = torch.arange(_BACKGROUND_ROWS)
    ranks = (2 * slots + 1) * sample.shape[1] // (2 * _BACKGROUND_ROWS)
    orders = [rng.shuffled(rng.stream(seed, "background", at), slots) for at in range(len(sample))]
    values = torch.from_numpy(sample).gather(1, ranks[torch.stack(orders)]).T.double()
    return torch.where(values.isnan(), torch.nan, values + 0.0).contiguous()


def expected_value(blend: Blend, network: TabNet) -> Tensor:
    """(outputs,)."""
    return sums.mean_in_order(network(blend.derived(blend.background)).unbind())


def explain(blend: Blend, network: TabNet, X: Tensor) -> Tensor:
    """(rows, columns, outputs), for float64 rows."""
    n_inputs = X.shape[1]
    n_columns = int(blend.derived.n_columns or n_inputs)
    # An input that is read from text changes together with its column.
    sources = torch.tensor([own[0] for own in blend.derived.sources(n_inputs)[:n_inputs]])
    n_rows = max(1, _CELLS_PER_CHUNK // (n_columns * n_inputs))
    final = network(blend.derived(X))[:, None]
    total = final.new_zeros(len(X), n_columns, final.shape[2])
    for at, start in enumerate(blend.background):
        turn = rng.shuffled(rng.stream(0, "order", at // 2), torch.arange(n_columns))
        turn = n_columns - 1 - turn if at % 2 else turn  # The reverse makes pairs of columns fair.
        is_known = turn[sources] < torch.arange(n_columns)[:, None]  # (steps, inputs)
        rows = (torch.where(is_known, own[:, None], start).flatten(0, 1) for own in X.split(n_rows))
        raw = torch.cat([network(blend.derived(own)) for own in rows])
        raw = torch.cat([raw.view(total.shape), final], 1)
        total += (raw[:, 1:] - raw[:, :-1])[:, turn]
    return total * (1 / len(blend.background))
