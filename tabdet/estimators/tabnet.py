"""TabNet and its pretrainer as scikit-learn estimators."""

from __future__ import annotations

import copy
import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from tabdet.estimators import auto_pretraining
from tabdet.estimators.base import TableEstimator
from tabdet.estimators.classifier import Classifier, MultiTaskClassifier
from tabdet.estimators.docstrings import documented
from tabdet.estimators.regressor import Regressor
from tabdet.estimators.supervised import Supervised
from tabdet.files.file_rows import is_path
from tabdet.learning.fitted import Fitted
from tabdet.settings import Rule, seeded, setting, values_of
from tabdet.table.imputation import fill_gaps
from tabdet.tabnet import pretext
from tabdet.tabnet.learner import PRETRAINING, TABNET
from tabdet.tabnet.network import TabNet
from tabdet.tabnet.settings import (
    PretrainSettings,
    TabNetClassifierSettings,
    TabNetMultiTaskSettings,
    TabNetRegressorSettings,
    suits_gpu,
)


class _Network(ClassNamePrefixFeaturesOutMixin, TransformerMixin, TableEstimator):
    def explain(self, X: Any) -> np.ndarray:
        """Say how much attention the network pays to each column, for each row.

        These are not SHAP values: they have no sign, and do not add up to the prediction.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_columns)
            Rows with the columns that `fit` had.

        Returns
        -------
        ndarray of shape (n_rows, n_columns)
            Shares that add up to 1 in each row.
        """
        return self._by_column(self._apply(X, TabNet.attention), 1)

    def masks(self, X: Any) -> np.ndarray:
        """Say which columns each decision step looks at, for each row.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_columns)
            Rows with the columns that `fit` had.

        Returns
        -------
        ndarray of shape (n_rows, n_steps, n_columns)
            The mask of each step, which adds up to 1 over the columns.
        """
        return self._by_column(self._apply(X, TabNet.masks), 2)

    def transform(self, X: Any) -> np.ndarray:
        """Compute the learnt representation of each row, as input for other models.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_columns)
            Rows with the columns that `fit` had.

        Returns
        -------
        ndarray of shape (n_rows, n_members * n_d)
            The representations of all members, side by side.
        """
        return self._apply(X, TabNet.represent).numpy()

    def _suits_gpu(self, n_rows: int, n_columns: int, n_threads: int) -> bool:
        return suits_gpu(self._settings, n_rows, n_columns, n_threads)

    @property
    def _n_features_out(self) -> int:
        return self.settings_["n_members"] * self.settings_["n_d"]


@documented
@dataclass(kw_only=True, eq=False, repr=False)
class TabNetPretrainer(_Network, PretrainSettings):
    """Self-supervised pretraining of a TabNet, on rows without labels.

    Use it when labelled rows are few and unlabelled ones are many. It learns to restore rows in
    which some cells were corrupted. Pass it as `pretrainer=` to a `TabNetClassifier` or
    `TabNetRegressor`. By itself, it can impute missing values and embed rows.

    Examples
    --------
    >>> import tabdet
    >>> from sklearn.datasets import load_wine
    >>> from sklearn.model_selection import train_test_split
    >>> X, y = load_wine(return_X_y=True)
    >>> X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
    >>> pretrainer = tabdet.TabNetPretrainer(max_epochs=20).fit(X_train)
    >>> pretrainer.transform(X_test).shape
    (45, 48)
    >>> model = tabdet.TabNetClassifier(pretrainer=pretrainer, max_epochs=20)
    >>> model = model.fit(X_train[:50], y_train[:50])
    >>> round(model.score(X_test, y_test), 2)
    0.93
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
        """Train the encoder on a table, without labels.

        Parameters
        ----------
        X : array-like, sparse matrix, DataFrame or path
            The table, in any form that the other estimators take.
        y : array-like or str, default=None
            Ignored. If X is a path, it names a target column to leave out.
        sample_weight : array-like of shape (n_rows,), default=None
            Each row's weight in the loss. A row of weight 0 is treated as absent.
        groups : array-like of shape (n_rows,), default=None
            A label for each row, such as its customer. Rows with one label stay together when rows
            are held out for validation.
        eval_set : tuple, or list or dict of tuples, default=None
            Rows to validate on, in place of holding some out, as `(X,)`.

        Returns
        -------
        self
            The estimator, fitted.
        """
        y = y if is_path(X) else None  # A file's target must not become an input.
        return super().fit(X, y, sample_weight=sample_weight, groups=groups, eval_set=eval_set)

    def impute(self, X: Any) -> Any:
        """Fill in missing values, with estimates from the rest of each row.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_columns)
            Rows with the columns that `fit` had.

        Returns
        -------
        DataFrame or ndarray of shape (n_rows, n_columns)
            A filled copy of X. A data frame stays a data frame of its kind, and anything else
            becomes an array.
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
        "A pretrained encoder to fine-tune, which also gives the architecture and the columns. It "
        "is never changed. If it is not fitted, a copy of it is first fitted on the training rows.",
    )

    def _module_arguments(self, data: Any) -> dict[str, Any]:
        pretrainer, earlier, settings = self.pretrainer, self._fit_to_continue(), self._settings
        if pretrainer is not None and pretrainer.__sklearn_is_fitted__():
            _warn_if_changed(pretrainer)
        elif pretrainer is not None and earlier is None:
            if self.checkpoint_dir is None:  # With one, the trainer must see and refuse None.
                settings = seeded(settings)
            pretrainer = auto_pretraining.fitted_copy(pretrainer, self, settings, data)
        pretrained = getattr(pretrainer, "_fitted", None)
        return {"pretrained": pretrained, "warm_start": earlier, **values_of(settings)}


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


@documented
@dataclass(kw_only=True, eq=False, repr=False)
class TabNetClassifier(Classifier, _TabNet, TabNetClassifierSettings):
    """TabNet, a neural network that picks columns by attention, for classification.

    Use it to pretrain on unlabelled rows, to embed rows, or as a model unlike trees. It takes two
    or more classes, or several columns of labels. Categories, text, dates and missing values need
    no preparation, and numbers need no scaling.

    Examples
    --------
    >>> import tabdet
    >>> from sklearn.datasets import load_wine
    >>> from sklearn.model_selection import train_test_split
    >>> X, y = load_wine(return_X_y=True)
    >>> X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
    >>> model = tabdet.TabNetClassifier(max_epochs=20).fit(X_train, y_train)
    >>> round(model.score(X_test, y_test), 2)
    1.0
    >>> model.masks(X_test).shape
    (45, 2, 13)
    """


@documented
@dataclass(kw_only=True, eq=False, repr=False)
class TabNetMultiTaskClassifier(MultiTaskClassifier, _TabNet, TabNetMultiTaskSettings):
    """One TabNet for several classification tasks on the same rows.

    Each column of y is a task, even a column of 0/1 labels, and may have a loss of its own. The
    network trains on the mean of their losses. `predict_proba` gives a list, with an array for each
    task.

    Examples
    --------
    >>> import numpy as np
    >>> import tabdet
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> tasks = np.column_stack([y, y == 0])
    >>> model = tabdet.TabNetMultiTaskClassifier(max_epochs=10).fit(X, tasks)
    >>> [each.shape for each in model.predict_proba(X)]
    [(178, 3), (178, 2)]
    """


@documented
@dataclass(kw_only=True, eq=False, repr=False)
class TabNetRegressor(Regressor, _TabNet, TabNetRegressorSettings):
    """TabNet, a neural network that picks columns by attention, for regression with intervals.

    Use it to pretrain on unlabelled rows, to embed rows, or as a model unlike trees. It takes one
    target or several. Categories, text, dates and missing values need no preparation, and numbers
    need no scaling.

    Examples
    --------
    >>> import tabdet
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.model_selection import train_test_split
    >>> X, y = load_diabetes(return_X_y=True)
    >>> X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
    >>> model = tabdet.TabNetRegressor(max_epochs=20).fit(X_train, y_train)
    >>> round(model.score(X_test, y_test), 2)
    0.29
    >>> model.predict_interval(X_test).shape
    (111, 2)
    """
