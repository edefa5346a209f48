"""Boosted trees as scikit-learn estimators."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from tabdet.estimators.base import documented, runtime_of
from tabdet.estimators.classifier import Classifier
from tabdet.estimators.of_trees import OfTrees
from tabdet.estimators.regressor import Regressor
from tabdet.parallel import threads
from tabdet.table.table import Rows
from tabdet.trees.forest import Forest
from tabdet.trees.learner import BOOST
from tabdet.trees.settings import BoostClassifierSettings, BoostRegressorSettings, suits_gpu


class _Boost(OfTrees):
    _family = BOOST

    def _stages(self, X: Any, offset: Any) -> Iterator[Tensor]:
        fitted, runtime, rows = self._result, runtime_of(self), self._inputs(X, offset)
        assert isinstance(fitted.module, Forest)
        stages = fitted.module.stages(rows.values)
        # The limit on threads must hold for each stage, but not for the caller's code in between.
        take = threads.limited_to(runtime.n_threads)(lambda: next(stages, None))
        return (fitted.from_raw(raw, rows.offset, runtime) for raw in iter(take, None))

    def _suits_gpu(self, n_rows: int, n_columns: int, n_threads: int) -> bool:
        return suits_gpu(n_rows, n_columns, n_threads)


@documented
@dataclass(kw_only=True, eq=False, repr=False)
class BoostClassifier(Classifier, _Boost, BoostClassifierSettings):
    """Gradient-boosted trees for two or more classes."""

    def staged_predict_proba(self, X: Any, *, offset: Any = None) -> Iterator[Any]:
        """`predict_proba` after each round."""
        return (self._target.probabilities(stage.numpy()) for stage in self._stages(X, offset))

    def staged_predict(self, X: Any, *, offset: Any = None) -> Iterator[np.ndarray]:
        """`predict` after each round."""
        return (self._most_probable(stage) for stage in self._stages(X, offset))


@documented
@dataclass(kw_only=True, eq=False, repr=False)
class BoostRegressor(Regressor, _Boost, BoostRegressorSettings):
    """Gradient-boosted trees for one or more real targets, with a predictive distribution."""

    def staged_predict(self, X: Any, *, offset: Any = None) -> Iterator[np.ndarray]:
        """`predict` after each round."""
        return (self._shaped(stage).numpy() for stage in self._stages(X, offset))


class BoostOfScores(_Boost):
    """For the tasks whose prediction is one raw score, which only orders rows."""

    def predict(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """(rows,). Only the differences between rows mean anything."""
        return self._predict(X, offset)[:, 0].numpy()

    def staged_predict(self, X: Any, *, offset: Any = None) -> Iterator[np.ndarray]:
        """`predict` after each round."""
        return (stage[:, 0].numpy() for stage in self._stages(X, offset))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def _score(self, rows: Rows) -> float:
        table = self._result.read(rows, type(self).__name__)
        predictions = self._result.predictions(table, runtime_of(self))
        (score,) = self._result.usual_scores(table, predictions).values()
        return score
