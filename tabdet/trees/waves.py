"""Which nodes a kernel splits next.

A tree grows best leaf first, but a pass over the rows can serve many splits. So each wave
speculatively splits, beside the best leaf, those likely to follow. Each such split is a *try*.
Tries are then accepted in true best-first order, so the tree does not depend on the speculation.

Try n, from 1, makes nodes 2n - 1 and 2n. The right one gets place n, the smaller histogram n.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tabdet.exact.compiler import routine
from tabdet.trees.growth_rules import NODE, Growth, add_children, can_split

# The search's bookkeeping for a node, beside its NODE record.
STATUS = np.dtype(
    [
        ("place", np.int64),
        ("histogram", np.int64),
        ("priority", np.float64),  # the least gain on its path; 0 once its split is kept
        ("is_searched", np.bool_),
        ("is_complete", np.bool_),  # The sibling's rows are already out of its histogram.
        ("is_visited", np.bool_),
    ],
    align=True,
)
FIRST_TRY, STOP_TRY, N_KEPT, N_COUNTERS = range(4)


class Search(NamedTuple):
    nodes: np.ndarray  # (2 * most tries + 1,) of NODE
    statuses: np.ndarray  # the same, of STATUS
    parents: np.ndarray  # (most tries + 1,): the node that each try splits
    kept: np.ndarray  # (2 * leaves - 1,): the nodes of the tree, in their final order
    gains: np.ndarray  # the same: of those that are still leaves
    lefts: np.ndarray  # the same: their left children, as positions in `kept`
    counters: np.ndarray  # the latest wave's tries, and the length of `kept`

    @classmethod
    def new(cls, max_leaves: int) -> Search:
        n_tries, n_kept = most_tries(max_leaves), 2 * max_leaves - 1
        return cls(
            nodes=np.zeros(2 * n_tries + 1, NODE),
            statuses=np.zeros(2 * n_tries + 1, STATUS),
            parents=np.zeros(n_tries + 1, np.int64),
            kept=np.zeros(n_kept, np.int64),
            gains=np.zeros(n_kept),
            lefts=np.zeros(n_kept, np.int64),
            counters=np.zeros(N_COUNTERS, np.int64),
        )


def most_tries(max_leaves: int) -> int:
    return 2 * (max_leaves - 1)


@routine
def start(search: Search) -> None:
    """Try 0 makes the root."""
    root = search.statuses[0]
    root["place"], root["histogram"], root["is_searched"] = 0, 0, True
    search.counters[FIRST_TRY], search.counters[STOP_TRY], search.counters[N_KEPT] = 0, 1, 1
    search.kept[0] = search.lefts[0] = 0


@routine
def plan_wave(search: Search, widest: int, directions: np.ndarray, growth: Growth) -> None:
    """Choose the next tries, once the newest nodes have splits. It adds none to a finished tree."""
    nodes, statuses, counters = search.nodes, search.statuses, search.counters
    for node in range(max(0, 2 * counters[FIRST_TRY] - 1), 2 * counters[STOP_TRY] - 1):
        above = statuses[search.parents[(node + 1) // 2]]["priority"] if node else 0.0
        gain = nodes[node]["gain"]
        statuses[node]["priority"] = min(gain, above) if above > 0.0 else gain
    if counters[FIRST_TRY] == 0:
        search.gains[0] = nodes[0]["gain"]
    counters[FIRST_TRY] = counters[STOP_TRY]
    best = _keep_tried_splits(search)
    if best < 0:
        return
    n_wanted, n_tried = (len(search.kept) - counters[N_KEPT]) // 2, counters[STOP_TRY] - 1
    widest = min(widest, len(search.parents) - n_tried - n_wanted)  # Even if all others are wasted.
    _try_split(search, best, n_wanted > 1, directions, growth)
    if widest > 1:
        for node in range(2 * n_tried + 1):
            statuses[node]["is_visited"] = node == best
        for _ in range(n_wanted // 2 - 1):  # The other half is left for their descendants.
            best = _highest_priority(statuses[: 2 * n_tried + 1])
            if best < 0 or counters[STOP_TRY] - counters[FIRST_TRY] == widest:
                break
            statuses[best]["is_visited"] = True
            if nodes[best]["left"] == 0:
                _try_split(search, best, n_wanted > 1, directions, growth)


@routine
def fill_leaves(search: Search, leaves: np.ndarray) -> None:
    """For each place, the node of the finished tree that holds its rows."""
    statuses = search.statuses
    for place in range(search.counters[STOP_TRY]):
        leaves[place] = -1
    for position in range(search.counters[N_KEPT]):
        if search.lefts[position] == 0:
            leaves[statuses[search.kept[position]]["place"]] = search.kept[position]
    for place in range(1, search.counters[STOP_TRY]):
        if leaves[place] < 0:  # a wasted try
            leaves[place] = leaves[statuses[search.parents[place]]["place"]]


@routine
def _keep_tried_splits(search: Search) -> int:
    """Accept tries in best-first order. Returns the next leaf to split, or -1 when finished."""
    kept, gains = search.kept, search.gains
    while search.counters[N_KEPT] < len(kept):
        n_kept, best, best_gain = search.counters[N_KEPT], -1, 0.0
        for position in range(n_kept):
            if gains[position] > best_gain:  # The earliest wins a tie.
                best, best_gain = position, gains[position]
        if best < 0:
            break
        left = search.nodes[kept[best]]["left"]
        if left == 0:
            return kept[best]
        gains[best], search.lefts[best], search.statuses[kept[best]]["priority"] = 0.0, n_kept, 0.0
        for side in range(2):
            kept[n_kept + side], search.lefts[n_kept + side] = left + side, 0
            gains[n_kept + side] = search.nodes[left + side]["gain"]
        search.counters[N_KEPT] += 2
    return -1


@routine
def _highest_priority(statuses: np.ndarray) -> int:
    best, best_priority = -1, 0.0
    for node in range(len(statuses)):
        if statuses[node]["priority"] > best_priority and not statuses[node]["is_visited"]:
            best, best_priority = node, statuses[node]["priority"]
    return best


@routine
def _try_split(
    search: Search, parent: int, goes_on: bool, directions: np.ndarray, growth: Growth
) -> None:
    """The smaller child gets the new histogram, and the larger takes over its parent's."""
    nodes, statuses, number = search.nodes, search.statuses, search.counters[STOP_TRY]
    search.counters[STOP_TRY] += 1
    search.parents[number], left = parent, 2 * number - 1
    add_children(nodes, parent, left, directions[nodes[parent]["column"]], growth)
    statuses[left]["place"], statuses[left + 1]["place"] = statuses[parent]["place"], number
    right_is_smaller = int(nodes[left + 1]["count"] < nodes[left]["count"])
    smaller, larger = left + right_is_smaller, left + 1 - right_is_smaller
    statuses[smaller]["histogram"] = number
    statuses[larger]["histogram"] = statuses[parent]["histogram"]
    is_searched = goes_on and can_split(nodes[larger]["count"], nodes[larger]["depth"], growth)
    statuses[smaller]["is_searched"] = statuses[larger]["is_searched"] = is_searched
