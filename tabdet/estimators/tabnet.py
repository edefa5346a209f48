"""TabNet and its pretrainer as scikit-learn estimators."""

from __future__ import annotations

import copy
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin, clone

from tabdet.estimators.base import TableEstimator, documented
from tabdet.estimators.tasks import Classifier, Regressor, Supervised
from tabdet.settings import Rule, setting, values_of
from tabdet.table.table import Rows, check_target
from tabdet.tabnet.network import TabNet
from tabdet.tabnet.settings import Architecture, PretrainSettings, TabNetSettings, with_architecture
from tabdet.training.fitted import Fitted


@documented
@dataclass(kw_only=True, eq=False, repr=False)
class TabNetPretrainer(
    ClassNamePrefixFeaturesOutMixin, TransformerMixin, TableEstimator, PretrainSettings
):
    """Trains a TabNet encoder without labels, to restore rows with some cells swapped.

    Pass it as `pretrainer=` to a `TabNetClassifier` or `TabNetRegressor`.
    """

    _settings_type = PretrainSettings
    _module_type = TabNet

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        sample_weight: Any = None,
        groups: Any = None,
        eval_set: Any = None,
    ) -> Self:
        """As for the other estimators, but `y` is ignored, and `eval_set` may be `(X,)`."""
        return super().fit(X, None, sample_weight=sample_weight, groups=groups, eval_set=eval_set)

    def transform(self, X: Any) -> np.ndarray:
        """(rows, n_members * n_d): the learnt representation."""
        return self._apply(X, TabNet.represent)

    @property
    def _n_features_out(self) -> int:
        return self.settings_["n_members"] * self.settings_["n_d"]

    def _lightning_module(
        self, rows: Rows, earlier: Fitted | None, settings: dict[str, Any]
    ) -> Any:
        from tabdet.training.pretrain import PretrainModule

        return PretrainModule(warm_start=earlier, **settings)


@dataclass(kw_only=True, eq=False, repr=False)
class _TabNet(Supervised, TabNetSettings):
    _settings_type = TabNetSettings
    _module_type = TabNet

    pretrainer: TabNetPretrainer | None = setting(
        None,
        Rule(
            lambda value: isinstance(value, TabNetPretrainer | None), "a TabNetPretrainer or None"
        ),
        "The encoder to fine-tune, which also gives the architecture and the columns. It is never "
        "changed: of an unfitted one, a copy is first fitted on the training rows.",
    )

    def explain(self, X: Any) -> np.ndarray:
        """(rows, columns): each row's shares of attention, which add up to 1."""
        return self._apply(X, TabNet.attention)

    def __sklearn_clone__(self) -> Self:
        twin = super().__sklearn_clone__()
        if (
            isinstance(self.pretrainer, TabNetPretrainer)
            and self.pretrainer.__sklearn_is_fitted__()
        ):
            twin.pretrainer._fitted = copy.deepcopy(self.pretrainer._fitted)
        return twin

    def _lightning_module(
        self, rows: Rows, earlier: Fitted | None, settings: dict[str, Any]
    ) -> Any:
        from tabdet.training.tabnet import TabNetModule

        pretrainer = self.pretrainer
        if pretrainer is not None and not pretrainer.__sklearn_is_fitted__():
            pretrainer = None if earlier else self._pretrain(pretrainer, rows)
        pretrained = None if pretrainer is None else pretrainer._fitted
        return TabNetModule(self._task, pretrained=pretrained, warm_start=earlier, **settings)

    def _pretrain(self, pretrainer: TabNetPretrainer, rows: Rows) -> TabNetPretrainer:
        """Fit a copy, which follows this estimator where its own settings are at their defaults."""
        shared = [each.name for each in fields(Architecture)]
        shared += ["categorical_features", "inner_cv", "device", "n_jobs", "verbose"]
        defaults = {each.name: each.default for each in fields(self)}
        twin = clone(pretrainer)
        for name in shared:
            if _is_default(getattr(twin, name), defaults[name]):
                setattr(twin, name, getattr(self, name))
        with_architecture(self, values_of(twin), "pretrainer")  # Mistakes fail before training.
        check_target(rows, self._task)
        return twin.fit(rows.X, sample_weight=rows.sample_weight, groups=rows.groups)


def _is_default(value: Any, default: Any) -> bool:
    return value is None if default is None else value == default


@documented
class TabNetClassifier(Classifier, _TabNet):
    """A TabNet for two or more classes, trained on log loss."""


@documented
class TabNetRegressor(Regressor, _TabNet):
    """A TabNet for one or more real targets, trained on squared error."""
