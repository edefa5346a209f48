"""TabNet and its pretrainer as scikit-learn estimators."""

from __future__ import annotations

import copy
import warnings
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin, clone

from tabdet.estimators.base import TableEstimator, documented
from tabdet.estimators.regressor import Regressor
from tabdet.estimators.supervised import Classifier, Supervised
from tabdet.settings import Rule, seeded, setting, values_of
from tabdet.table.table import Rows, learn_encoding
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

    def fit(  # type: ignore[override]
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
        return self._apply(self._encode(X), TabNet.represent).numpy()

    def __sklearn_clone__(self) -> Self:
        """A clone stays fitted, so searches and folds fine-tune the encoder they were given."""
        twin = super().__sklearn_clone__()
        if self.__sklearn_is_fitted__():
            twin._fitted = twin._inherited = copy.deepcopy(self._fitted)
        return twin

    def _fit_to_continue(self) -> Fitted | None:
        """A clone's own fit starts afresh, or a warm start would carry one fold into the next."""
        earlier = super()._fit_to_continue()
        return None if earlier is getattr(self, "_inherited", None) else earlier

    @property
    def _n_features_out(self) -> int:
        return self.settings_["n_members"] * self.settings_["n_d"]

    def _lightning_module(self, data: Any, earlier: Fitted | None, settings: dict[str, Any]) -> Any:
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
        return self._apply(self._encode(X), TabNet.attention).numpy()

    def _lightning_module(self, data: Any, earlier: Fitted | None, settings: dict[str, Any]) -> Any:
        from tabdet.training.tabnet import TabNetModule

        pretrainer = self.pretrainer
        if pretrainer is not None and pretrainer.__sklearn_is_fitted__():
            _warn_if_changed(pretrainer)
        elif pretrainer is not None and earlier is None:
            settings = values_of(seeded(TabNetSettings(**settings)))
            pretrainer = self._pretrain(
                pretrainer, data.rows, data.eval_sets, settings["random_state"]
            )
        pretrained = getattr(pretrainer, "_fitted", None)
        return TabNetModule(self._task, pretrained=pretrained, warm_start=earlier, **settings)

    def _pretrain(
        self, pretrainer: TabNetPretrainer, rows: Rows, eval_sets: dict[str, Rows], seed: int
    ) -> TabNetPretrainer:
        """Fit a copy, which follows this estimator where its own settings are at their defaults."""
        shared = [each.name for each in fields(Architecture)]
        shared += ["categorical_features", "validation_fraction", "inner_cv"]
        own = {name: getattr(self, name) for name in [*shared, "device", "n_jobs", "verbose"]}
        defaults = {each.name: each.default for each in fields(self)}
        twin = clone(pretrainer)
        for name, value in (own | {"random_state": seed}).items():
            if _is_default(getattr(twin, name), defaults[name]):
                setattr(twin, name, value)
        # Mistakes must show before any training.
        with_architecture(self, values_of(twin), "pretrainer")
        learn_encoding(rows, self._task, twin.categorical_features)[0].read_eval_sets(eval_sets)
        return twin.fit(rows.X, sample_weight=rows.sample_weight, groups=rows.groups)


def _warn_if_changed(pretrainer: TabNetPretrainer) -> None:
    used = pretrainer.settings_
    for name, value in values_of(pretrainer, PretrainSettings).items():
        if (
            isinstance(value, int | float | str)
            and value != "auto"
            and used.get(name) not in (None, value)
        ):
            warnings.warn(
                f"The pretrainer's {name} is {value!r}, but it was fitted with {used[name]!r} and "
                "is used as it is. To try other settings, pass an unfitted pretrainer.",
                stacklevel=4,
            )


def _is_default(value: Any, default: Any) -> bool:
    return value is None if default is None else value == default


@documented
class TabNetClassifier(Classifier, _TabNet):
    """A TabNet for two or more classes, trained on log loss."""


@documented
class TabNetRegressor(Regressor, _TabNet):
    """A TabNet for one or more real targets, trained on squared error."""
