"""Normalised discounted cumulative gain: how near each query's order is to the best one."""

from __future__ import annotations

from functools import partial

import numpy as np
import torch
from torch import Tensor

from tabdet.exact.compiler import formula, kernel, use_kernels
from tabdet.exact.elementary import exp, log, power_of_two, to_integer
from tabdet.exact.primitives import Values, to_float
from tabdet.exact.scatters import add_at
from tabdet.objectives.base import Arrays
from tabdet.objectives.queries import Queries, select_top
from tabdet.objectives.truth import Truth
from tabdet.parallel import threads
from tabdet.parallel.row_sums import scalar_total_over_rows
from tabdet.table import runs

DEFAULT_DEPTH = 10
LN_2 = 0.6931471805599453
UNITS = 2.0**38  # in 1. Shares of at most 1 add up as integers, even over 30 million rows.
ROWS_PER_THREAD = 2**13


@formula
def in_units(share: Values) -> Values:
    return to_integer(share * UNITS)


def discounts(queries: Queries, depth: int, device: torch.device) -> Tensor:
    """1 / log2(2 + place), for the first `depth` places that a query has, and at least one."""
    n_places = max(1, min(depth, queries.longest))
    logs = log(torch.arange(2, 2 + n_places, dtype=torch.float64))
    return (logs.new_tensor(LN_2) / logs).to(device)


def shares_of_ideal(queries: Queries, relevance: Tensor, depth: int) -> Tensor:
    """Each row's gain, 2**relevance - 1, over its query's best discounted total, or else 0."""
    whole = relevance.long()
    gains = power_of_two(whole) * exp((relevance - to_float(whole)) * LN_2) - 1.0
    ordered, places = gains[queries.ranked(gains)], queries.places()
    highest = ordered[queries.starts[queries.query]].clamp(min=1e-300)
    factors = discounts(queries, depth, gains.device)
    terms = ordered / highest * factors[places.clamp(max=len(factors) - 1)] * (places < depth)
    ideal = to_float(queries.totals(in_units(terms))) * (1 / UNITS)
    return gains / highest / ideal.clamp(min=1.0)[queries.query]


class Ndcg:
    """Rows with equal scores share their places. A query weighs the mean of its rows' weights,
    and one without a relevant row has no best order and is left out."""

    def __init__(self, queries: Queries, relevance: Tensor, weight: Tensor, depth: int) -> None:
        """`relevance` and `weight` are (rows,), as this worker holds them."""
        self._queries, weight = queries, queries.arranged(weight)
        self._gains = in_units(shares_of_ideal(queries, queries.arranged(relevance), depth))
        self._discounts = discounts(queries, depth, weight.device)
        heaviest = queries.highest(weight)
        shares = to_float(queries.totals(in_units(weight / heaviest[queries.query])))
        means = shares / to_float(queries.sizes) * (1 / UNITS) * heaviest
        weights = means * (queries.totals(self._gains) > 0)
        self._shares = weights * (1 / (scalar_total_over_rows(weights) or 1.0))

    @classmethod
    def of(cls, truth: Truth, depth: int) -> Ndcg:
        assert truth.groups is not None
        return cls(Queries(truth.groups), truth.y[0], truth.weight, depth)

    def __call__(self, scores: Tensor) -> float:
        """The mean over the queries, for scores (1, rows)."""
        return 1.0 - scalar_total_over_rows(self.shortfalls(scores))

    def shortfalls(self, scores: Tensor) -> Tensor:
        """(owned queries,): what each takes from a mean of 1."""
        queries, arrived = self._queries, self._queries.routes.to_owners(scores[0])
        if not use_kernels(scores.device):
            units = self._by_query(arrived[queries.order])
        else:
            units = torch.empty_like(queries.sizes)
            tensors = arrived, queries.order, queries.starts, self._gains, self._discounts, units
            arrays = tuple(each.contiguous().numpy() for each in tensors)
            over_queries(partial(_on_thread, arrays, queries.longest), queries)
        return (1.0 - to_float(units) * (1 / UNITS)).clamp(min=0.0) * self._shares

    def _by_query(self, scores: Tensor) -> Tensor:
        """The specification."""
        queries, depth = self._queries, len(self._discounts)
        order, places = queries.ranked(scores), queries.places()
        ordered = scores[order]
        ties = (runs.starts_in_tensor(ordered) | (places == 0)).cumsum(0) - 1
        totals, counts = (
            add_at(torch.zeros_like(ties), ties, terms)[ties]
            for terms in (self._gains[order], torch.ones_like(ties))
        )
        terms = _term(totals, counts, self._discounts[places.clamp(max=depth - 1)])
        return queries.totals(terms * (places < depth))


def over_queries(run: partial[None], queries: Queries) -> None:
    """Call `run(start, stop)` on threads."""
    least = ROWS_PER_THREAD * len(queries) // max(1, len(queries.query))
    threads.over_ranges(run, len(queries), max(1, least))


@formula
def _term(total_of_tied: Values, n_tied: Values, discount: Values) -> Values:
    return in_units(to_float(total_of_tied) / to_float(n_tied) * (1 / UNITS) * discount)


def _on_thread(arrays: Arrays, longest: int, start: int, stop: int) -> None:
    _ndcg_kernel(arrays, np.empty(longest), np.empty(longest, np.int64), start, stop)


@kernel
def _ndcg_kernel(arrays: Arrays, own: np.ndarray, top: np.ndarray, start: int, stop: int) -> None:
    scores, order, starts, gains, factors, out = arrays
    for query in range(start, stop):
        first, n_rows = np.uint64(starts[query]), starts[query + 1] - starts[query]
        for row in range(np.uint64(n_rows)):
            own[row] = scores[np.uint64(order[first + row])]
        out[query] = total = count = 0
        for place in range(select_top(own, n_rows, len(factors), top)):
            score = own[top[place]]
            if place == 0 or score != own[top[place - 1]]:
                total = count = 0
                for row in range(np.uint64(n_rows)):
                    total += gains[first + row] * (own[row] == score)
                    count += own[row] == score
            out[query] += _term(total, count, factors[place])
