"""LambdaMART: pairs of rows in a query pull apart, as hard as swapping them would change NDCG."""

from __future__ import annotations

import torch
from torch import Tensor

from tabdet.objectives.base import Objective
from tabdet.objectives.lambdas import Lambdas
from tabdet.objectives.ndcg import Ndcg
from tabdet.objectives.queries import Queries
from tabdet.parallel.row_sums import scalar_total_over_rows

_MORE_PLACES = 20  # Rows just below the depth may well rise into it.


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
        self._lambdas: dict[torch.device, Lambdas] = {}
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
        if raw.device not in self._lambdas:
            groups, keys, relevance, own = (each.to(raw.device) for each in self._rows)
            depth = self._depth + _MORE_PLACES
            self._lambdas[raw.device] = Lambdas(Queries(groups, keys), relevance, own, depth)
        self._lambdas[raw.device].fill(raw[0], weight, out[:, 0])
