"""Learning to rank, as a scikit-learn estimator."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

from tabdet.estimators.boost import BoostOfScores
from tabdet.estimators.docstrings import documented
from tabdet.table.table import Rows
from tabdet.table.target import RANKING
from tabdet.trees.settings import BoostRankerSettings


@documented
@dataclass(kw_only=True, eq=False, repr=False)
class BoostRanker(BoostOfScores, BoostRankerSettings):
    """Gradient-boosted trees that rank the rows of each query, such as search results.

    `fit(X, y, groups=query)` takes each row's relevance, from 0 up, and its query. The rows may
    come in any order. A higher prediction ranks first.

    Examples
    --------
    >>> import numpy as np
    >>> import tabdet
    >>> X = np.random.RandomState(0).normal(size=(400, 3))
    >>> relevance, query = np.digitize(X[:, 0] + X[:, 1], [0, 1, 2]), np.arange(400) // 10
    >>> model = tabdet.BoostRanker(n_estimators=30, n_members=1)
    >>> model = model.fit(X[:300], relevance[:300], groups=query[:300])
    >>> round(model.score(X[300:], relevance[300:], groups=query[300:]), 2)
    0.97
    """

    _task = RANKING
    # With scikit-learn's metadata routing, searches pass the queries on without being told to.
    __metadata_request__fit: ClassVar = {"groups": True}
    __metadata_request__score: ClassVar = {"groups": True}

    def score(
        self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None, offset: Any = None
    ) -> float:
        """Compute the mean NDCG at `ndcg_depth`, over the queries that have a relevant row.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_columns)
            Rows with the columns that `fit` had.
        y : array-like of shape (n_rows,)
            The true relevance of each row.
        sample_weight : array-like of shape (n_rows,), default=None
            Each row's weight in the score.
        groups : array-like of shape (n_rows,)
            The query of each row. It must be given.
        offset : float or array-like, default=None
            Added to each row's raw score, as in `fit`.

        Returns
        -------
        float
            From 0 to 1, which is a perfect order.
        """
        if groups is None:
            raise ValueError(
                "A ranker's score needs groups, which names each row's query. scikit-learn's "
                "searches pass it after sklearn.set_config(enable_metadata_routing=True)."
            )
        return self._score(Rows(X, y, sample_weight, offset, groups))
