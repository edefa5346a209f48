"""LambdaMART: pairs of rows in a query pull apart, as hard as swapping them would change NDCG."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tabdet.exact.compiler import formula, kernel, use_kernels
from tabdet.exact.elementary import exp, log
from tabdet.exact.primitives import absolute, maximum, to_float, where
from tabdet.exact.scatters import put_at
from tabdet.objectives import ndcg
from tabdet.objectives.base import Arrays, Objective
from tabdet.objectives.ndcg import LN_2, UNITS, Ndcg, in_units
from tabdet.objectives.queries import Queries, select_top
from tabdet.parallel.row_sums import scalar_total_over_rows

EXP = {"depth": 30, "soft": 0.01, "norm": 1.0, "scale": 1.0}
_LOWEST_SCORE = -300.0  # below a query's highest


class _Pairs(NamedTuple):
    """What stays the same from round to round. Rows are as `Queries.arranged` gives them."""

    gains: Tensor  # (rows,): as shares of the query's best total
    weights: Tensor  # (rows,): halved, and as shares of the query's heaviest
    heaviest: Tensor  # (queries,)
    discounts: Tensor  # (places that count,)


class LambdaRank(Objective):
    """The loss is 1 - NDCG, which is flat between swaps. The derivatives are instead those of the
    logistic loss of each pair, weighted by the change in NDCG of swapping it.

    It keeps its rows' relevance and weights. A `weight` that is passed only says, by being 0, which
    queries to leave out.
    """

    max_step = 10.0
    compares_rows = True

    def __init__(
        self, groups: Tensor, keys: Tensor, relevance: Tensor, weight: Tensor, depth: int
    ) -> None:
        """All are (rows,). `keys` break ties of scores."""
        self._rows, self._depth = (groups, keys, relevance, weight), depth
        self._pairs: dict[torch.device, tuple[Queries, _Pairs]] = {}
        self._ndcg: dict[torch.device, tuple[Ndcg, float]] = {}

    def on(self, rows: Tensor) -> LambdaRank:
        groups, keys, relevance, weight = (each[rows.cpu()] for each in self._rows)
        return LambdaRank(groups, keys, relevance, weight, self._depth)

    def start(self, y: Tensor, weight: Tensor, offset: Tensor | None = None) -> Tensor:
        return y.new_zeros(1)

    def losses(self, raw: Tensor, y: Tensor, weight: Tensor) -> Tensor:
        """By query, and scaled so that their total over the rows' weight is the mean loss."""
        if raw.device not in self._ndcg:
            groups, _, relevance, own = (each.to(raw.device) for each in self._rows)
            metric = Ndcg(Queries(groups), relevance, own, self._depth)
            self._ndcg[raw.device] = metric, scalar_total_over_rows(own)
        metric, total_weight = self._ndcg[raw.device]
        return metric.shortfalls(raw) * total_weight

    def fill_derivatives(self, raw: Tensor, y: Tensor, weight: Tensor, out: Tensor) -> None:
        queries, pairs = self._prepared(raw.device)
        routes = queries.routes
        scores, weight = routes.to_owners(raw[0]), routes.to_owners(weight)
        found = out[:, 0] if routes.are_local else out.new_empty(2, len(scores))
        if use_kernels(raw.device):
            tensors = scores, weight, queries.order, queries.starts, *pairs, *found
            arrays = tuple(each.numpy() for each in tensors)
            ndcg.over_queries(partial(_on_thread, arrays, queries.longest), queries)
        else:
            own = _derivatives(queries, pairs, scores[queries.order], weight[queries.order])
            put_at(found, (..., queries.order), torch.stack(own).float())
        if not routes.are_local:
            out[:, 0] = routes.from_owners(found.T).T

    def _prepared(self, device: torch.device) -> tuple[Queries, _Pairs]:
        if device not in self._pairs:
            groups, keys, relevance, weight = (each.to(device) for each in self._rows)
            queries, depth = Queries(groups, keys), EXP["depth"]
            gains = ndcg.shares_of_ideal(queries, queries.arranged(relevance), depth)
            heaviest = queries.highest(weight := queries.arranged(weight))
            discounts = ndcg.discounts(max(1, min(depth, queries.longest)), device)
            weights = weight / heaviest[queries.query] * 0.5
            self._pairs[device] = (
                queries,
                _Pairs(gains, weights, heaviest * EXP["scale"], discounts),
            )
        return self._pairs[device]


def _derivatives(queries, pairs, scores, weight):
    raise NotImplementedError


@formula
def _pair(gain_gap, discount_gap, weight, odds, other_odds, gap, soft):
    size = absolute(gain_gap) * maximum(discount_gap, 0.0) * weight
    if soft > 0:
        size = size * 0.01 / (soft + absolute(gap))
    else:
        size = size * 0.01
    wrong = where(gain_gap > 0.0, other_odds, odds) / (odds + other_odds)
    pull = in_units(size * wrong)
    return where(gain_gap > 0.0, pull, 0 - pull), in_units(size * wrong * (1.0 - wrong)), pull


def _on_thread(arrays: Arrays, longest: int, start: int, stop: int) -> None:
    scratch = *np.empty((3, longest)), *np.empty((3, longest), np.int64)
    _derivatives_kernel(arrays, scratch, start, stop, EXP["soft"], EXP["norm"])


@kernel
def _derivatives_kernel(arrays: Arrays, scratch: Arrays, start: int, stop: int, soft, norm) -> None:
    scores, weight, order, starts, gains, weights, heaviest, discounts, gradient, hessian = arrays
    own, odds, discount, top, pulls, curves = scratch
    for query in range(start, stop):
        first, n_rows = np.uint64(starts[query]), starts[query + 1] - starts[query]
        rows = range(np.uint64(n_rows))
        for j in rows:
            own[j] = scores[np.uint64(order[first + j])]
            discount[j] = pulls[j] = curves[j] = 0
        n_top = select_top(own, n_rows, len(discounts), top) if weight[order[first]] > 0 else 0
        for place in range(n_top):
            discount[top[place]] = discounts[place]
        highest = own[top[0]] if n_top else 0.0
        for j in rows:
            odds[j] = exp(maximum(own[j] - highest, _LOWEST_SCORE))
        total = 0
        for place in range(n_top):
            i = np.uint64(top[place])
            gain, own_weight, own_odds, score = (
                gains[first + i],
                weights[first + i],
                odds[i],
                own[i],
            )
            own_pull = own_curve = 0
            for j in rows:
                pull, curve, size = _pair(
                    gain - gains[first + j],
                    discounts[place] - discount[j],
                    own_weight + weights[first + j],
                    own_odds,
                    odds[j],
                    score - own[j],
                    soft,
                )
                pulls[j] -= pull
                curves[j] += curve
                own_pull, own_curve, total = own_pull + pull, own_curve + curve, total + size
            pulls[i] += own_pull
            curves[i] += own_curve
        s = to_float(total) * (200 / UNITS) + 1e-30
        factor = heaviest[query] * (100 / UNITS) * (log(1.0 + s) / s / LN_2 if norm else 1.0)
        for j in rows:
            row = np.uint64(order[first + j])
            gradient[row] = to_float(0 - pulls[j]) * factor
            hessian[row] = to_float(curves[j]) * factor
