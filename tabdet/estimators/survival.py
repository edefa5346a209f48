"""Right-censored times to an event, as a scikit-learn estimator."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tabdet.estimators.base import documented, listed_numbers
from tabdet.estimators.boost import BoostOfScores
from tabdet.learning.baseline import Baseline
from tabdet.table.table import Rows
from tabdet.table.target import SURVIVAL
from tabdet.trees.settings import BoostSurvivalSettings


@documented
@dataclass(kw_only=True, eq=False, repr=False)
class BoostSurvival(BoostOfScores, BoostSurvivalSettings):
    """Gradient-boosted trees for the time until an event, under proportional hazards.

    `y` has two columns: the time, and 1 if the event happened then or 0 if the row is censored. It
    may also be scikit-survival's structured array. `predict` gives a risk, the logarithm of the
    relative hazard: higher is sooner.
    """

    _task = SURVIVAL

    def predict_survival(self, X: Any, times: Sequence[float], *, offset: Any = None) -> np.ndarray:
        """(rows, times): the chance that the event comes after each time. It never rises."""
        wanted, baseline = listed_numbers("times", times, "[0, inf)"), self._baseline
        return baseline(self._predict(X, offset), wanted).numpy()

    def predict_quantiles(
        self, X: Any, levels: Sequence[float], *, offset: Any = None
    ) -> np.ndarray:
        """(rows, levels): the time by which the event has happened with each probability.

        It is infinite where a row's curve does not fall that far within the times of training.
        """
        wanted = listed_numbers("levels", levels, "(0, 1)")
        return self._baseline.quantiles(self._predict(X, offset), wanted).numpy()

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """Harrell's concordance index: 1 if risks order all events rightly, and 0.5 by chance."""
        return self._score(Rows(X, y, sample_weight, offset))

    @property
    def _baseline(self) -> Baseline:
        assert self._result.baseline is not None
        return self._result.baseline
