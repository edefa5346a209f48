"""Blends as scikit-learn estimators."""

from __future__ import annotations

from dataclasses import dataclass
from math import nan
from typing import NamedTuple

from tabdet.blend.learner import BLEND
from tabdet.blend.settings import BlendClassifierSettings, BlendRegressorSettings
from tabdet.estimators.base import documented
from tabdet.estimators.classifier import Classifier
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
        """Each candidate's name, validation score and weight, in the order of the list."""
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
    """A weighted mean of unlike classifiers' logits, with weights chosen on held-out rows."""


@documented
@dataclass(kw_only=True, eq=False, repr=False)
class BlendRegressor(Regressor, _Blend, BlendRegressorSettings):
    """A weighted mean of unlike regressors, with weights chosen on held-out rows, and a predictive
    distribution of its own."""
