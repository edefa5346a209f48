"""Sums over bags of tokens. Their terms are on a grid, so the order of addition cannot matter.

`places` maps each slot to its place in a vocabulary, and all other slots to one spare last place.
So does its extra last entry.
"""

from __future__ import annotations

import numpy as np

from tabdet.derived.tokens import N_SLOTS, Bags
from tabdet.exact.compiler import kernel
from tabdet.parallel import threads

_TOKENS_PER_THREAD = 2**16
_FEW_TOKENS = 2**10


def places_of(vocabulary: np.ndarray) -> np.ndarray:
    places = np.full(N_SLOTS + 1, len(vocabulary), np.int32)
    places[vocabulary] = np.arange(len(vocabulary))
    return places


def places_for(bags: Bags, vocabulary: np.ndarray) -> np.ndarray:
    """`places_of` an ascending vocabulary, valid for these bags alone.

    A few tokens are looked up sooner than the whole table is filled.
    """
    if len(bags.slots) > _FEW_TOKENS or not len(vocabulary):
        return places_of(vocabulary)
    places, at = np.empty(N_SLOTS + 1, np.int32), vocabulary.searchsorted(bags.slots)
    is_known = vocabulary.take(at, mode="clip") == bags.slots
    places[bags.slots], places[-1] = np.where(is_known, at, len(vocabulary)), len(vocabulary)
    return places


def by_token(
    bags: Bags,
    places: np.ndarray,
    texts: np.ndarray,
    groups: np.ndarray,
    terms: np.ndarray,
    n_groups: int = 1,
) -> np.ndarray:
    """(groups, vocabulary + 1, k): totals of the `terms` (rows, k) of each group's rows.

    A row has the bag `texts[row]`. One of group -1 does not count.
    """
    totals = np.zeros((n_groups, int(places[-1]) + 1, terms.shape[1]))
    arrays = bags, places, texts, groups, np.ascontiguousarray(terms), totals
    grain = 1 if len(bags.slots) > _TOKENS_PER_THREAD else len(totals)
    threads.over_ranges(lambda *span: _by_token_kernel(*arrays, *span), len(totals), grain)
    return totals


def by_row(
    bags: Bags, places: np.ndarray, texts: np.ndarray, groups: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """(rows, k, 3): the sum, greatest and least of `values[group, token]` over each row's tokens.

    `values` is (groups, vocabulary + 1, k). The greatest is at least 0, and the least at most 0.
    """
    result = np.empty((len(texts), values.shape[2], 3))
    arrays = bags, places, texts, groups, np.ascontiguousarray(values, np.float32), result
    grain = _TOKENS_PER_THREAD * len(bags.starts) // (len(bags.slots) * values.shape[2] + 1) + 1
    threads.over_ranges(lambda *span: _by_row_kernel(*arrays, *span), len(texts), grain)
    return result


@kernel
def _by_token_kernel(
    bags: Bags,
    places: np.ndarray,
    texts: np.ndarray,
    groups: np.ndarray,
    terms: np.ndarray,
    totals: np.ndarray,
    first_group: int,
    end_group: int,
) -> None:
    for group in range(first_group, end_group):  # One at a time, so its totals stay in the cache.
        own = totals[group]
        for row in range(len(texts)):
            if groups[row] == group:
                for slot in bags.slots[bags.starts[texts[row]] : bags.starts[texts[row] + 1]]:
                    place = np.uint32(places[np.uint32(slot)])
                    for k in range(terms.shape[1]):
                        own[place, k] += terms[row, k]


@kernel
def _by_row_kernel(
    bags: Bags,
    places: np.ndarray,
    texts: np.ndarray,
    groups: np.ndarray,
    values: np.ndarray,
    result: np.ndarray,
    start: int,
    stop: int,
) -> None:
    for group in range(len(values)):
        own = values[group]
        for row in range(start, stop):
            if groups[row] != group:
                continue
            slots = bags.slots[bags.starts[texts[row]] : bags.starts[texts[row] + 1]]
            for k in range(values.shape[2]):
                total = most = least = 0.0
                for slot in slots:
                    value = np.float64(own[np.uint32(places[np.uint32(slot)]), k])
                    total, most, least = total + value, max(most, value), min(least, value)
                result[row, k, 0], result[row, k, 1], result[row, k, 2] = total, most, least
