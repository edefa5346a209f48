"""Harrell's concordance index: the share of comparable pairs whose risks are in the right order."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from tabdet.exact import sums
from tabdet.exact.compiler import kernel, routine
from tabdet.objectives.base import Arrays
from tabdet.parallel import workers


def concordance(y: Tensor, risks: Tensor, weight: Tensor) -> float:
    """An event is compared with every row that lasts longer, or is censored at that very time.

    Equal risks count half, and a pair weighs the product of its rows' weights.
    """
    own = torch.stack([y[0], y[1], risks[0], weight], 1).cpu()
    times, events, risks, weight = workers.concatenate(own).T.contiguous()
    weight = sums.on_grid(weight, 0, sums.sum_bits(len(weight)))  # Its sums are then exact.
    order = np.lexsort((events.numpy(), -times.numpy()))
    distinct, ranks = np.unique(risks.numpy(), return_inverse=True)
    arrays = tuple(each[order] for each in (times.numpy(), events.numpy(), ranks, weight.numpy()))
    counts = np.zeros((2, len(order)))
    _count_pairs(arrays, np.zeros(len(distinct) + 1), counts)
    right, compared = sums.total(torch.from_numpy(counts), 1).tolist()
    return right / compared if compared else 0.5


@kernel
def _count_pairs(arrays: Arrays, tree: np.ndarray, counts: np.ndarray) -> None:
    """Rows come latest first, and at each time the censored ones first. `tree` is a Fenwick tree
    of the weights of the rows that have been passed, by the rank of their risk."""
    times, events, ranks, weight = arrays
    n_added, total = 0, 0.0
    for row in range(len(times)):
        if not events[row]:
            continue
        while times[n_added] > times[row] or not events[n_added]:
            at, total = ranks[n_added] + 1, total + weight[n_added]
            while at < len(tree):
                tree[at] += weight[n_added]
                at += at & -at
            n_added += 1
        beaten = (_below(tree, ranks[row]) + _below(tree, ranks[row] + 1)) * 0.5
        counts[0, row], counts[1, row] = beaten * weight[row], total * weight[row]


@routine
def _below(tree: np.ndarray, rank: int) -> float:
    total = 0.0
    while rank:
        total += tree[rank]
        rank -= rank & -rank
    return total
