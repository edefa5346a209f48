"""TabNet and its pretrainer as scikit-learn estimators."""

from __future__ import annotations

import copy
import warnings
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin, clone

from tabdet.estimators.base import TableEstimator, documented
from tabdet.estimators.classifier import Classifier, MultiTaskClassifier
from tabdet.estimators.regressor import Regressor
from tabdet.estimators.supervised import Supervised
from tabdet.files.file_rows import FileRows, is_path
from tabdet.learning.derivation import with_dates_and_text
from tabdet.learning.fitted import Fitted
from tabdet.learning.prepare import Hardware, Recipe, prepare, read_files
from tabdet.settings import Rule, check, seeded, setting, values_of
from tabdet.table.imputation import fill_gaps
from tabdet.table.offset_columns import BY_POSITION, OffsetColumns
from tabdet.table.table import Rows
from tabdet.tabnet import pretext
from tabdet.tabnet.learner import PRETRAINING, TABNET
from tabdet.tabnet.network import TabNet
from tabdet.tabnet.settings import (
    Architecture,
    PretrainSettings,
    TabNetClassifierSettings,
    TabNetMultiTaskSettings,
    TabNetRegressorSettings,
    suits_gpu,
)


class _Network(ClassNamePrefixFeaturesOutMixin, TransformerMixin, TableEstimator):
    def explain(self, X: Any) -> np.ndarray:
        """(rows, columns): each row's shares of attention, which add up to 1."""
        return self._by_column(self._apply(X, TabNet.attention), 1)

    def masks(self, X: Any) -> np.ndarray:
        """(rows, steps, columns): the mask of each step, which adds up to 1."""
        return self._by_column(self._apply(X, TabNet.masks), 2)

    def transform(self, X: Any) -> np.ndarray:
        """(rows, n_members * n_d): the learnt representation."""
        return self._apply(X, TabNet.represent).numpy()

    def _suits_gpu(self, n_rows: int, n_columns: int, n_threads: int) -> bool:
        return suits_gpu(self._settings, n_rows, n_columns, n_threads)

    @property
    def _n_features_out(self) -> int:
        return self.settings_["n_members"] * self.settings_["n_d"]


@documented
@dataclass(kw_only=True, eq=False, repr=False)
class TabNetPretrainer(_Network, PretrainSettings):
    """Trains a TabNet encoder without labels, to restore rows with some cells corrupted.

    Pass it as `pretrainer=` to a `TabNetClassifier` or `TabNetRegressor`.
    """

    _family = PRETRAINING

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
        y = y if is_path(X) else None  # A file's target must not become an input.
        return super().fit(X, y, sample_weight=sample_weight, groups=groups, eval_set=eval_set)

    def impute(self, X: Any) -> Any:
        """A copy of X in which each missing cell holds an estimate from the rest of its row.

        A data frame stays a data frame of its kind. Anything else becomes an array.
        """
        estimates = self._apply(X, pretext.reconstruct)
        return fill_gaps(X, self._result.encoding.schema, estimates.numpy())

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


@dataclass(kw_only=True, eq=False, repr=False)
class _TabNet(_Network, Supervised):
    _family = TABNET

    pretrainer: TabNetPretrainer | None = setting(
        None,
        Rule(
            lambda value: isinstance(value, TabNetPretrainer | None), "a TabNetPretrainer or None"
        ),
        "The encoder to fine-tune, which also gives the architecture and the columns. It is never "
        "changed: of an unfitted one, a copy is first fitted on the training rows.",
    )

    def _module_arguments(self, data: Any) -> dict[str, Any]:
        pretrainer, earlier, settings = self.pretrainer, self._fit_to_continue(), self._settings
        if pretrainer is not None and pretrainer.__sklearn_is_fitted__():
            _warn_if_changed(pretrainer)
        elif pretrainer is not None and earlier is None:
            if self.checkpoint_dir is None:  # With one, the trainer must see and refuse None.
                settings = seeded(settings)
            given = data.rows
            if isinstance(given.X, FileRows):
                given, settings = read_files(Recipe(TABNET, self._task, settings), given.X)
                data.rows = Rows(replace(data.rows.X, already_read=given))
            offsets = OffsetColumns.find(settings.offset_column, given.X)
            rows = given._replace(X=offsets.remove(given.X))
            pretrainer = self._with_own_settings(pretrainer, settings.random_state)
            for name in [name for name in BY_POSITION if hasattr(pretrainer, name)]:
                setattr(pretrainer, name, offsets.narrow(name, getattr(pretrainer, name)))
            self._dry_run(data, rows, settings, pretrainer)
            pretrainer.fit(rows.X, sample_weight=rows.sample_weight, groups=rows.groups)
        pretrained = getattr(pretrainer, "_fitted", None)
        return {"pretrained": pretrained, "warm_start": earlier, **values_of(settings)}

    def _with_own_settings(
        self, pretrainer: TabNetPretrainer, seed: int | None
    ) -> TabNetPretrainer:
        """A copy that takes this estimator's settings wherever its own are at their defaults."""
        shared = [each.name for each in fields(Architecture)]
        shared += ["categorical_features", "date_features", "text_features"]
        shared += ["validation_fraction", "inner_cv"]
        shared += ["device", "n_jobs", "n_workers", "verbose"]
        shared += ["checkpoint_dir", "checkpoint_interval"]
        own = {name: getattr(self, name) for name in shared}
        defaults = {each.name: each.default for each in fields(self)}
        twin = clone(pretrainer)
        for name, value in (own | {"random_state": seed}).items():
            if _is_default(getattr(twin, name), defaults[name]):
                setattr(twin, name, value)
        check(twin)
        return twin

    def _dry_run(self, data: Any, rows: Rows, settings: Any, pretrainer: TabNetPretrainer) -> None:
        """Set the fine-tuning up on an untrained encoder, so mistakes show before pretraining."""
        recipe = Recipe(PRETRAINING, None, pretrainer._settings)
        setup = prepare(recipe, rows._replace(y=None, offset=None), {}, Hardware())
        setup = with_dates_and_text(setup)
        network = PRETRAINING.learner(setup.with_dense_tables()).result()
        network.derived.assign(setup.data.n_columns, setup.derivations)
        untrained = Fitted(setup.encoding, network, {}, {}, [], torch.empty(0), None, {}, {})
        recipe = Recipe(TABNET, self._task, settings, pretrained=untrained)
        setup = with_dates_and_text(prepare(recipe, data.rows, data.eval_sets, Hardware()))
        TABNET.learner(setup.with_dense_tables())


def _warn_if_changed(pretrainer: TabNetPretrainer) -> None:
    used = pretrainer.settings_
    for name, value in values_of(pretrainer, PretrainSettings).items():
        is_given = isinstance(value, int | float | str) and value != "auto"
        if is_given and used.get(name) not in (None, value):
            warnings.warn(
                f"The pretrainer's {name} is {value!r}, but it was fitted with {used[name]!r} and "
                "is used as it is. To try other settings, pass an unfitted pretrainer.",
                stacklevel=4,
            )


def _is_default(value: Any, default: Any) -> bool:
    return value is None if default is None else value == default


@documented
@dataclass(kw_only=True, eq=False, repr=False)
class TabNetClassifier(Classifier, _TabNet, TabNetClassifierSettings):
    """A TabNet for two or more classes."""


@documented
@dataclass(kw_only=True, eq=False, repr=False)
class TabNetMultiTaskClassifier(MultiTaskClassifier, _TabNet, TabNetMultiTaskSettings):
    """One TabNet for several columns of labels, trained on the mean of their losses."""


@documented
@dataclass(kw_only=True, eq=False, repr=False)
class TabNetRegressor(Regressor, _TabNet, TabNetRegressorSettings):
    """A TabNet for one or more real targets, with a predictive distribution."""
