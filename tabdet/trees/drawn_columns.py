"""Which columns of the bins a node may split on: those that its path allows, and of these a draw.

Interaction constraints reach a grower as `lists`: int64 lists in one array, of which list i is
`lists[lists[i] : lists[i + 1]]`. The array is empty if there are no constraints.

    list c, for each column c:  the lists of the sets that hold it, ascending
    each further list:          the columns of one set

"pairwise" would need too many sets, so it has none. List c then names the one or two columns of X
that c is made from. Either way, a column whose list is empty is never allowed.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from tabdet.exact.compiler import formula, routine
from tabdet.learning.interactions import Interactions
from tabdet.trees.growth_rules import Growth, lot_of_column

NO_LISTS = torch.empty(0, dtype=torch.int64)


def lists_of(interactions: Interactions, sources: Sequence[tuple[int, ...]]) -> Tensor:
    """`sources` has, for each column of the bins, the columns of X that it is made from."""
    if interactions.is_pairwise:
        allowed = [own if interactions.allows(own) else () for own in sources]
        sizes, entries = np.array([*map(len, allowed)]), np.fromiter(chain(*allowed), np.int64)
    else:
        by_column = interactions.sets_holding(sources)
        by_set = sparse.csr_array(by_column.T).sorted_indices()
        sizes = np.concatenate([np.diff(by_column.indptr), np.diff(by_set.indptr)])
        entries = np.concatenate([by_column.indices + len(sources), by_set.indices])
    firsts = np.cumsum([len(sizes) + 1, *sizes.tolist()], dtype=np.int64)
    return torch.from_numpy(np.concatenate([firsts, entries]))


def allowed_below(path: Sequence[int], lists: np.ndarray, n_columns: int) -> np.ndarray:
    """(columns,): whether each may follow splits on those of `path`. This is the specification."""
    sizes = np.diff(lists[: n_columns + 1])
    if not path:
        return sizes > 0
    owners, entries = np.arange(n_columns).repeat(sizes), lists[lists[0] : lists[n_columns]]
    of_path = [set(lists[lists[column] : lists[column + 1]].tolist()) for column in path]
    if _is_pairwise(lists, n_columns):
        used = list(set.union(*of_path))
        n_new = np.bincount(owners[~np.isin(entries, used)], minlength=n_columns)
        return (sizes > 0) & (len(used) + n_new <= 2)
    is_open = np.isin(entries, list(set.intersection(*of_path)))
    return np.bincount(owners[is_open], minlength=n_columns) > 0


def draw_for_nodes(keys: np.ndarray, allowed: np.ndarray, n_drawn: int) -> np.ndarray:
    """(nodes, at most `n_drawn`), ascending, from `allowed` (columns, nodes). A node that has fewer
    than another repeats its last. This is the specification."""
    drawn, n_left = allowed.copy(), allowed[::-1].cumsum(0)[::-1]
    if n_drawn < n_left[0].max():
        wanted = np.full(len(keys), n_drawn)
        lots = lot_of_column(keys, np.arange(len(allowed), dtype=np.int64)[:, None], n_left)
        for own, lot in zip(drawn, np.where(allowed, lots, n_drawn), strict=True):
            wanted -= np.less(lot, wanted, out=own)
    counts = drawn.sum(0)[:, None]
    places = counts.cumsum(0) - counts + np.minimum(np.arange(counts.max()), counts - 1)
    return drawn.T.nonzero()[1][places]


@formula
def draw_columns(
    nodes: np.ndarray,
    parents: np.ndarray,
    index: int,
    lists: np.ndarray,
    growth: Growth,
    drawn: np.ndarray,
) -> None:
    """Both of the above, for a kernel. Nodes 2n - 1 and 2n are the children of `parents[n]`.

    The number drawn is a share of all columns, not of the allowed ones: a node that has few keeps
    them all, and so is not left with one that it cannot split.
    """
    if len(lists) == 0:
        for column in range(len(drawn)):
            drawn[column] = True
    elif index > 0 and not _is_pairwise(lists, len(drawn)):
        _allow_by_sets(nodes, parents, index, lists, drawn)
    else:
        _allow_pairwise(nodes, parents, index, lists, drawn)
    key, n_wanted, n_left = int(nodes[index]["key"]), growth.n_drawn_columns, 0
    for column in range(len(drawn)):
        n_left += int(drawn[column])
    for column in range(len(drawn) if n_wanted < n_left else 0):
        is_allowed = drawn[column]  # A branch on the lot would be mispredicted half the time.
        is_drawn = is_allowed & (lot_of_column(key, column, n_left) < n_wanted)
        drawn[column] = is_drawn
        n_wanted, n_left = n_wanted - int(is_drawn), n_left - int(is_allowed)


@formula
def _is_pairwise(lists: np.ndarray, n_columns: int) -> bool:
    return lists[0] == n_columns + 1


@routine
def _allow_by_sets(
    nodes: np.ndarray, parents: np.ndarray, index: int, lists: np.ndarray, allowed: np.ndarray
) -> None:
    for column in range(len(allowed)):
        allowed[column] = False
    parent = parents[(index + 1) // 2]
    last = nodes[parent]["column"]
    for own in lists[lists[last] : lists[last + 1]]:
        above, is_open = parent, True
        while above and is_open:
            above = parents[(above + 1) // 2]
            is_open = _holds(lists, nodes[above]["column"], own)
        if is_open:
            for column in lists[lists[own] : lists[own + 1]]:
                allowed[column] = True


@routine
def _holds(lists: np.ndarray, number: int, entry: int) -> bool:
    low, high = lists[number], lists[number + 1]
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if lists[middle] <= entry else (low, middle)
    return lists[low] == entry


@routine
def _allow_pairwise(
    nodes: np.ndarray, parents: np.ndarray, index: int, lists: np.ndarray, allowed: np.ndarray
) -> None:
    """At the root, it serves sets too."""
    first = second = -1  # the columns of X on the path
    while index:
        index = parents[(index + 1) // 2]
        above = nodes[index]["column"]
        for source in lists[lists[above] : lists[above + 1]]:
            if source != first:
                first, second = source, first
    for column in range(len(allowed)):
        n_used = int(first >= 0) + int(second >= 0)
        if first >= 0:
            for source in lists[lists[column] : lists[column + 1]]:
                n_used += int(source != first and source != second)
        allowed[column] = n_used <= 2 and lists[column] < lists[column + 1]
