"""Blends as scikit-learn estimators."""

from __future__ import annotations

from dataclasses import dataclass
from math import nan
from typing import NamedTuple

from tabdet.blend.learner import BLEND
from tabdet.blend.settings import BlendClassifierSettings, BlendRegressorSettings
from tabdet.estimators.classifier import Classifier
from tabdet.estimators.docstrings import documented
from tabdet.estimators.explained import Explained
from tabdet.estimators.regressor import Regressor


class Entry(NamedTuple):
    name: str
    score: float  # the stopping_metric on held-out rows, or NaN without any
    weight: float


class Leaderboard(list[Entry]):
    """Prints as a table."""

    score_name = "loss"

    def __repr__(self) -> str:
        rows = [("candidate", self.score_name, "weight")]
        rows += [
            (name, f"{score:#.5g}".rstrip("."), f"{weight:.3f}") for name, score, weight in self
        ]
        first, second = (max(len(row[at]) for row in rows) for at in range(2))
        return "\n".join(f"{a:<{first}}  {b:>{second}}  {c:>6}" for a, b, c in rows)


class _Blend(Explained):
    _family = BLEND

    @property
    def leaderboard_(self) -> Leaderboard:
        """list of (name, score, weight): How each candidate did, and its weight in the blend.

        The score is the `stopping_metric` on held-out rows. The list prints as a table.
        """
        origin = self._result.origin
        board = Leaderboard(
            Entry(row["name"], nan if row["score"] is None else row["score"], row["weight"])
            for row in origin["leaderboard"]
        )
        board.score_name = origin["deciding_score"]
        return board


@documented
@dataclass(kw_only=True, eq=False, repr=False)
class BlendClassifier(Classifier, _Blend, BlendClassifierSettings):
    """An ensemble of boosted trees, TabNet and soft forests, for classification.

    Use it when accuracy matters more than training time. It trains several candidate models on the
    same folds, and averages their logits with weights that are chosen on held-out rows.

    Examples
    --------
    >>> import tabdet
    >>> from sklearn.datasets import load_breast_cancer
    >>> from sklearn.model_selection import train_test_split
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
    >>> candidates = [tabdet.BoostClassifier(max_depth=2), tabdet.TabNetClassifier(max_epochs=10)]
    >>> model = tabdet.BlendClassifier(estimators=candidates, n_members=2).fit(X_train, y_train)
    >>> [entry.name for entry in model.leaderboard_]
    ['Boost', 'TabNet']
    >>> round(model.score(X_test, y_test), 2)
    0.97
    """


@documented
@dataclass(kw_only=True, eq=False, repr=False)
class BlendRegressor(Regressor, _Blend, BlendRegressorSettings):
    """An ensemble of boosted trees, TabNet and soft forests, for regression with intervals.

    Use it when accuracy matters more than training time. It trains several candidate models on the
    same folds, and averages their predictions with weights that are chosen on held-out rows.

    Examples
    --------
    >>> import tabdet
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.model_selection import train_test_split
    >>> X, y = load_diabetes(return_X_y=True)
    >>> X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
    >>> candidates = [tabdet.BoostRegressor(max_depth=2), tabdet.TabNetRegressor(max_epochs=10)]
    >>> model = tabdet.BlendRegressor(estimators=candidates, n_members=2).fit(X_train, y_train)
    >>> [entry.name for entry in model.leaderboard_]
    ['Boost', 'TabNet']
    >>> round(model.score(X_test, y_test), 2)
    0.34
    """
