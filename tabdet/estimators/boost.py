"""Boosted trees as scikit-learn estimators."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from tabdet.estimators.base import documented
from tabdet.estimators.tasks import Classifier, Regressor, Supervised
from tabdet.table.table import Rows
from tabdet.training.fitted import Fitted
from tabdet.trees.forest import Forest
from tabdet.trees.settings import BoostSettings


@dataclass(kw_only=True, eq=False, repr=False)
class _Boost(Supervised, BoostSettings):
    _settings_type = BoostSettings
    _module_type = Forest

    def _lightning_module(
        self, rows: Rows, earlier: Fitted | None, settings: dict[str, Any]
    ) -> Any:
        from tabdet.training.boost import BoostModule

        return BoostModule(self._task, warm_start=earlier, **settings)


@documented
class BoostClassifier(Classifier, _Boost):
    """Gradient-boosted trees for two or more classes, trained on log loss."""


@documented
class BoostRegressor(Regressor, _Boost):
    """Gradient-boosted trees for one or more real targets, trained on squared error."""
