"""LambdaMART's gradients and Hessians: a specification in plain torch, and its kernel.

Each of a query's top rows pairs with every row below it. Terms add up as integers, in any order.
"""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tabdet.cuda import elementwise
from tabdet.exact.compiler import formula, kernel, use_kernels
from tabdet.exact.elementary import exp, log
from tabdet.exact.primitives import Values, absolute, maximum, to_float, where
from tabdet.exact.scatters import put_at
from tabdet.objectives import ndcg
from tabdet.objectives.base import Arrays
from tabdet.objectives.ndcg import LN_2, UNITS, in_units
from tabdet.objectives.queries import Queries, select_top

_LOWEST_SCORE = -300.0  # below a query's highest
_SMALL_GAP = 0.01  # of scores


class _Constants(NamedTuple):
    """Rows are as `Queries.arranged` gives them."""

    gains: Tensor  # (rows,): as shares of the query's best total
    weights: Tensor  # (rows,): halved, and as shares of the query's heaviest
    heaviest: Tensor  # (queries,)
    discounts: Tensor  # (top places,)
    if_tied: Tensor  # (2, rows), float32: the derivatives while all of a query's scores are equal


class Lambdas:
    """As in LightGBM, a pair counts less the further apart its scores are, and a query's total
    pull S is damped to log2(1 + S). A pair weighs the mean of its rows' weights."""

    def __init__(self, queries: Queries, relevance: Tensor, weight: Tensor, depth: int) -> None:
        """`relevance` and `weight` are (rows,), as this worker holds them."""
        gains = ndcg.shares_of_ideal(queries, queries.arranged(relevance), depth)
        heaviest = queries.highest(weight := queries.arranged(weight))
        discounts = ndcg.discounts(queries, depth, weight.device)
        if_tied = (_over_all_orders(queries, gains) * weight).float()
        weights = weight / heaviest[queries.query] * 0.5
        self._queries = queries
        self._constants = _Constants(gains, weights, heaviest, discounts, if_tied)

    def fill(self, scores: Tensor, counts: Tensor, out: Tensor) -> None:
        """`out` is (2, rows). Queries whose rows have 0 in `counts` get zeros."""
        queries, routes = self._queries, self._queries.routes
        if not routes.are_local:
            scores, counts = routes.to_owners(torch.stack([scores, counts], 1)).T.contiguous()
        found = out if routes.are_local else out.new_empty(2, len(scores))
        if use_kernels(scores.device):
            tensors = scores, counts, queries.order, queries.starts, *self._constants, *found
            arrays = tuple(each.numpy() for each in tensors)
            ndcg.over_queries(partial(_on_thread, arrays, queries.longest), queries)
        else:
            own = self._specified(scores[queries.order])
            put_at(found, (..., queries.order), torch.where(counts[queries.order] > 0, own, 0.0))
        if not routes.are_local:
            out.copy_(routes.from_owners(found.T).T)

    def _specified(self, scores: Tensor) -> Tensor:
        queries, (gains, weights, heaviest, discounts, if_tied) = self._queries, self._constants
        order, places, query = queries.ranked(scores), queries.places(), queries.query
        firsts, lasts = queries.starts[:-1], queries.starts[1:] - 1
        scores, gains, weights = scores[order], gains[order], weights[order]
        odds = elementwise.evaluate(_odds, scores, scores[firsts][query])
        discount = discounts[places.clamp(max=len(discounts) - 1)] * (places < len(discounts))
        rows = torch.stack([scores, odds, gains, weights, discount])
        sums, terms = torch.zeros(2, 3, len(scores), dtype=torch.int64, device=scores.device)
        for place in range(len(discounts)):
            upper = torch.minimum(firsts + place, lasts)  # A query's last row has no pair.
            elementwise.fill(_pair, terms.unbind(), *rows[:, upper[query]], *rows)
            pulls, curves = (queries.totals(own) for own in terms[:2])
            sums += terms
            put_at(sums[0], upper, sums[0, upper] - pulls)
            put_at(sums[1], upper, sums[1, upper] + curves)
        factors = elementwise.evaluate(_factor, queries.totals(sums[2]), heaviest)
        found = (to_float(sums[:2]) * factors[query]).float()
        found = put_at(torch.empty_like(found), (..., order), found)
        return torch.where((scores[firsts] == scores[lasts])[query], if_tied, found)


def _over_all_orders(queries: Queries, gains: Tensor) -> Tensor:
    """(2, rows): the derivatives if all pairs count alike, as they do on average over the orders
    of tied rows. Statistics of categories are learnt from these, and one order would add noise."""
    order, places, query = queries.ranked(gains), queries.places(), queries.query
    units, sizes = in_units(gains[order]), queries.sizes[query]
    before = units.cumsum(0) - units
    before, totals = before - before[queries.starts[query]], queries.totals(units)[query]
    gaps = totals - units * sizes  # to all other rows, and then their magnitudes
    both = torch.stack([gaps * 2, (before - units * places) * 2 - gaps])
    found = to_float(both) / to_float(sizes) * (1 / UNITS)
    return put_at(torch.empty_like(found), (..., order), found)


@formula
def _odds(score: Values, highest: Values) -> Values:
    return exp(maximum(score - highest, _LOWEST_SCORE))


@formula
def _pair(
    upper_score: Values,
    upper_odds: Values,
    upper_gain: Values,
    upper_weight: Values,
    upper_discount: Values,
    score: Values,
    odds: Values,
    gain: Values,
    weight: Values,
    discount: Values,
) -> tuple[Values, Values, Values]:
    """The lower row's gradient, both rows' Hessian and the size of the pull, all in units."""
    change = absolute(upper_gain - gain) * maximum(upper_discount - discount, 0.0)
    gap = absolute(upper_score - score) * (1 / _SMALL_GAP) + 1.0
    # The chance of the wrong order over `gap`, so that there is only one division.
    wrong = where(upper_gain > gain, odds, upper_odds) / ((upper_odds + odds) * gap)
    pull = change * (upper_weight + weight) * wrong
    size = in_units(pull)
    return where(upper_gain > gain, size, 0 - size), in_units(pull * (1.0 - wrong * gap)), size


@formula
def _factor(sizes: Values, heaviest: Values) -> Values:
    """From units to derivatives."""
    total = to_float(sizes + 1) * (2 / _SMALL_GAP / UNITS)
    return log(total + 1.0) / total * (1 / LN_2 / _SMALL_GAP / UNITS) * heaviest


def _on_thread(arrays: Arrays, longest: int, start: int, stop: int) -> None:
    _kernel(arrays, (*np.empty((3, longest)), *np.empty((3, longest), np.int64)), start, stop)


@kernel
def _kernel(arrays: Arrays, scratch: Arrays, start: int, stop: int) -> None:
    scores, counts, order, starts, gains, weights, heaviest, discounts, if_tied = arrays[:9]
    (gradient, hessian), (own, odds, discount, top, pulls, curves) = arrays[9:], scratch
    for query in range(start, stop):
        first, n_rows = np.uint64(starts[query]), starts[query + 1] - starts[query]
        rows, is_tied, is_counted = range(np.uint64(n_rows)), True, counts[order[first]] > 0
        for j in rows:
            own[j] = scores[np.uint64(order[first + j])]
            discount[j] = pulls[j] = curves[j] = 0
            is_tied &= own[j] == own[0]
        if is_tied or not is_counted:
            for j in rows:
                gradient[order[first + j]] = if_tied[0, first + j] if is_counted else 0.0
                hessian[order[first + j]] = if_tied[1, first + j] if is_counted else 0.0
            continue
        n_top, sizes = select_top(own, n_rows, len(discounts), top), 0
        highest = own[top[0]]
        for place in range(n_top):
            discount[top[place]] = discounts[place]
        for j in rows:
            odds[j] = _odds(own[j], highest)
        for place in range(n_top):
            i = np.uint64(top[place])
            upper = own[i], odds[i], gains[first + i], weights[first + i], discount[i]
            own_pull = own_curve = 0
            for j in rows:
                lower = own[j], odds[j], gains[first + j], weights[first + j], discount[j]
                pull, curve, size = _pair(*(upper + lower))
                pulls[j] += pull
                curves[j] += curve
                own_pull, own_curve, sizes = own_pull + pull, own_curve + curve, sizes + size
            pulls[i] -= own_pull
            curves[i] += own_curve
        factor = _factor(sizes, heaviest[query])
        for j in rows:
            row = np.uint64(order[first + j])
            gradient[row], hessian[row] = to_float(pulls[j]) * factor, to_float(curves[j]) * factor
