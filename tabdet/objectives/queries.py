"""The rows of each query side by side, whatever their order and their workers."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from tabdet.exact import rng
from tabdet.exact.compiler import routine
from tabdet.exact.scatters import add_at, put_at
from tabdet.parallel import workers
from tabdet.table import runs


class Queries:
    """Each query has one worker as its owner, to which the others send its rows.

    Every worker must make the same calls. Methods that take `x` take it as `arranged` gives it.
    """

    def __init__(self, groups: Tensor, keys: Tensor | None = None) -> None:
        """Both are (rows,). The rows of a query stand in the order of their `keys`."""
        self.routes = workers.Routes(groups)
        groups = self.routes.to_owners(groups)
        order = torch.arange(len(groups), device=groups.device)
        if keys is not None:
            order = self.routes.to_owners(keys).argsort(stable=True)
        self.order = order[groups[order].argsort(stable=True)]  # among the rows that arrive
        is_first = runs.starts_in_tensor(groups[self.order])
        self.query = is_first.cumsum(0) - 1
        self.starts = torch.cat([is_first.nonzero()[:, 0], order.new_full((1,), len(order))])
        self.sizes = self.starts.diff()
        self.longest = int(self.sizes.max()) if len(self.sizes) else 0

    def __len__(self) -> int:
        return len(self.sizes)

    def arranged(self, by_row: Tensor) -> Tensor:
        """From this worker's rows to those of the queries that it owns."""
        return self.routes.to_owners(by_row)[self.order]

    def highest_by_row(self, by_row: Tensor) -> Tensor:
        """For each of this worker's rows, the highest value in its query."""
        return self._by_row(self.highest(self.arranged(by_row)))

    def contents(self, hashes: Tensor) -> Tensor:
        """For each of this worker's rows, a hash of the `hashes` of all rows in its query."""
        return rng.mix(self._by_row(self.totals(self.arranged(hashes >> 24))))

    def ranked(self, x: Tensor) -> Tensor:
        """The indices that sort each query from its highest x down. Ties keep their order."""
        order = (0.0 - x).argsort(stable=True)
        return order[self.query[order].argsort(stable=True)]

    def places(self) -> Tensor:
        """Each row's place within its query, from 0."""
        return torch.arange(len(self.query), device=self.query.device) - self.starts[self.query]

    def highest(self, x: Tensor) -> Tensor:
        """(queries,)."""
        return x[self.ranked(x)[self.starts[:-1]]]

    def totals(self, x: Tensor) -> Tensor:
        """(queries,), of integers."""
        return add_at(x.new_zeros(len(self)), self.query, x)

    def _by_row(self, by_query: Tensor) -> Tensor:
        x = by_query[self.query]
        return self.routes.from_owners(put_at(torch.empty_like(x), self.order, x))


@routine
def select_top(scores: np.ndarray, n_rows: int, depth: int, top: np.ndarray) -> int:
    """Write the first of `Queries.ranked` for one query to `top`, and say how many they are."""
    n_top = 0
    for row in range(n_rows):
        score = scores[np.uint64(row)]
        if n_top < depth:
            n_top += 1
        elif score <= scores[np.uint64(top[np.uint64(n_top - 1)])]:
            continue
        at = n_top - 1
        while at > 0 and score > scores[np.uint64(top[np.uint64(at - 1)])]:
            top[np.uint64(at)] = top[np.uint64(at - 1)]
            at -= 1
        top[np.uint64(at)] = row
    return n_top
