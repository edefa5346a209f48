"""Which columns of X may meet in one path of a tree, or in one generated feature."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
from scipy import sparse

from tabdet.settings import COLUMN, Rule

PAIRWISE, NO_INTERACTIONS = "pairwise", "no_interactions"


def has_stumps(settings: dict[str, Any]) -> bool:
    """Whoever asks for trees of one split wants a model without interactions."""
    return settings.get("max_depth") == 1 or settings.get("max_leaf_nodes") == 2


def _is_collection(value: Any) -> bool:
    is_array = hasattr(value, "tolist") and np.ndim(value) > 0 and not hasattr(value, "items")
    return is_array or isinstance(value, list | tuple | range | set | frozenset)


def _is_set_of_columns(value: Any) -> bool:
    return _is_collection(value) and all(
        COLUMN.accepts(each) and not isinstance(each, bool) for each in value
    )


INTERACTIONS = Rule(
    lambda value: _is_collection(value) and all(map(_is_set_of_columns, value)),
    "a list of lists or sets of columns' names or positions",
).or_one_of(PAIRWISE, NO_INTERACTIONS, None)


class Interactions:
    def __init__(self, interaction_cst: Any, n_columns: int) -> None:
        """The setting has positions, each at most once in a set."""
        self.is_pairwise = interaction_cst == PAIRWISE
        if interaction_cst == NO_INTERACTIONS:
            sets = [[column] for column in range(n_columns)]
        else:
            sets = [] if self.is_pairwise else list(interaction_cst or ())
            sets.append(sorted(set(range(n_columns)).difference(chain.from_iterable(sets))))
        self.is_free = n_columns <= (2 if self.is_pairwise else max(map(len, sets)))
        self._sets, self._n_columns = sets, n_columns

    @cached_property
    def _by_column(self) -> sparse.csr_array:
        """(columns, sets)."""
        return sparse.csr_array(_incidence(self._sets, self._n_columns).T)

    def allows(self, columns: Collection[int]) -> bool:
        if self.is_free or self.is_pairwise:
            return self.is_free or len(set(columns)) <= 2
        firsts, sets = self._by_column.indptr, self._by_column.indices
        own = [set(sets[firsts[column] : firsts[column + 1]].tolist()) for column in columns]
        return not own or bool(set.intersection(*own))

    def with_partners(self, columns: Sequence[int]) -> list[int]:
        """Those that may meet another of them."""
        if self.is_free or self.is_pairwise:
            return list(columns)
        own = self._by_column[list(columns)]
        return [at for at, n in zip(columns, own @ (own.sum(0) > 1), strict=True) if n]

    def sets_holding(self, groups: Sequence[Sequence[int]]) -> sparse.csr_array:
        """(groups, sets): whether a set has all columns of a group. It is not for "pairwise"."""
        n_held = _incidence(groups, self._n_columns) @ self._by_column
        n_held.data = n_held.data == np.repeat([*map(len, groups)], np.diff(n_held.indptr))
        n_held.eliminate_zeros()
        return n_held.sorted_indices()


def _incidence(groups: Sequence[Sequence[int]], n_columns: int) -> sparse.csr_array:
    """(groups, columns)."""
    columns = np.fromiter(chain.from_iterable(groups), np.int64)
    parts = np.ones_like(columns), columns, np.cumsum([0, *map(len, groups)])
    return sparse.csr_array(parts, shape=(len(groups), n_columns))
