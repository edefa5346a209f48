"""Learning to rank, as a scikit-learn estimator."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

from tabdet.estimators.base import documented
from tabdet.estimators.boost import BoostOfScores
from tabdet.table.table import Rows
from tabdet.table.target import RANKING
from tabdet.trees.settings import BoostRankerSettings


@documented
@dataclass(kw_only=True, eq=False, repr=False)
class BoostRanker(BoostOfScores, BoostRankerSettings):
    """Gradient-boosted trees that order the rows of each query: a higher prediction ranks first.

    `fit(X, y, groups=query)` takes each row's relevance from 0 up, and its query, in any order.
    """

    _task = RANKING
    # With scikit-learn's metadata routing, searches pass the queries on without being told to.
    __metadata_request__fit: ClassVar = {"groups": True}
    __metadata_request__score: ClassVar = {"groups": True}

    def score(
        self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None, offset: Any = None
    ) -> float:
        """The mean NDCG at `ndcg_depth`, over the queries that have a relevant row."""
        if groups is None:
            raise ValueError(
                "A ranker's score needs groups, which names each row's query. scikit-learn's "
                "searches pass it after sklearn.set_config(enable_metadata_routing=True)."
            )
        return self._score(Rows(X, y, sample_weight, offset, groups))
