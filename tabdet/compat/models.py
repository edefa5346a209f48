"""pytorch-tabnet's four models. Each `fit` builds a tabdet estimator, kept as `estimator_`."""

from __future__ import annotations

import copy
import inspect
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_regressor
from sklearn.utils.validation import check_is_fitted

import tabdet
from tabdet.compat import translation
from tabdet.compat.extras import ClassificationSMOTE, History
from tabdet.estimators.docstrings import Estimator, with_sections
from tabdet.settings import values_of
from tabdet.tabnet import pretext
from tabdet.tabnet.settings import Design

_SAME_NAMES = ("n_d", "n_a", "n_steps", "gamma", "n_independent", "n_shared", "mask_type")
_LOADER_ARGUMENTS = {"num_workers", "drop_last", "pin_memory"}


@dataclass(eq=False, repr=False)
class _Model(BaseEstimator):
    """What the four models share. `_documented` gives each of them these sections.

    Parameters
    ----------
    n_d, n_a, n_steps, n_independent, n_shared : int, default=None
        The architecture, as for `tabdet.TabNetClassifier`. Here and below, None takes tabdet's
        default.
    gamma, lambda_sparse : float, default=None
        As for `tabdet.TabNetClassifier`. The penalty is a share of the loss.
    mask_type : {"entmax", "sparsemax"}, default=None
        How attention scores become a mask.
    grouped_features : list of lists of int, default=None
        Columns that share one weight in the masks.
    cat_idxs : list of int, default=None
        The positions of the categorical columns.
    cat_emb_dim : int or list of int, default=None
        The width of the categories' embeddings. Of a list, the widest is used for all.
    optimizer_fn, optimizer_params : class and dict, default=None
        A torch optimiser and its arguments. `Adam` and `AdamW` become tabdet's exact ones.
    scheduler_fn, scheduler_params : class and dict, default=None
        A torch scheduler and its arguments, which may include `is_batch_level`.
    clip_value : float, default=None
        A longer gradient is scaled down to this length.
    seed : int, default=0
        The seed of every random draw.
    verbose : int, default=1
        1 shows a progress bar, and 0 nothing.
    device_name : str, default="auto"
        Where to train. The CPU stands in for a GPU that is absent.
    cat_dims, input_dim, output_dim, epsilon, momentum, n_shared_decoder, n_indep_decoder
        Ignored, with a warning.

    Attributes
    ----------
    estimator_ : estimator
        The fitted tabdet estimator of the same name.
    history : dict of lists
        The scores after each epoch, under pytorch-tabnet's names.
    """

    _kind: ClassVar[str]

    n_d: int | None = None
    n_a: int | None = None
    n_steps: int | None = None
    gamma: float | None = None
    cat_idxs: Any = None
    cat_dims: Any = None
    cat_emb_dim: Any = None
    n_independent: int | None = None
    n_shared: int | None = None
    epsilon: float | None = None
    momentum: float | None = None
    lambda_sparse: float | None = None
    seed: int = 0
    clip_value: float | None = None
    verbose: int = 1
    optimizer_fn: Any = None
    optimizer_params: Any = None
    scheduler_fn: Any = None
    scheduler_params: Any = None
    mask_type: str | None = None
    input_dim: int | None = None
    output_dim: int | None = None
    device_name: str = "auto"
    n_shared_decoder: int | None = None
    n_indep_decoder: int | None = None
    grouped_features: Any = None

    def explain(self, X: Any, normalize: bool = False) -> tuple[np.ndarray, dict[int, np.ndarray]]:
        """Say which columns the network looks at, for each row.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_columns)
            Rows with the columns that training had.
        normalize : bool, default=False
            Ignored. The shares always add up to 1.

        Returns
        -------
        attention : ndarray of shape (n_rows, n_columns)
            Each row's shares of attention.
        masks : dict of ndarray of shape (n_rows, n_columns)
            The mask of each step, by its number.
        """
        return self._model.explain(X), dict(enumerate(self._model.masks(X).swapaxes(0, 1)))

    def save_model(self, path: str | PathLike[str]) -> str:
        """Write a tabdet model file, under the name that pytorch-tabnet would use.

        Parameters
        ----------
        path : str or path
            The file's name, to which ".zip" is added. The file is not a zip archive.

        Returns
        -------
        str
            The name of the file that was written.
        """
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        self._model.save(f"{path}.zip")
        return f"{path}.zip"

    def load_model(self, filepath: str | PathLike[str]) -> None:
        """Read a model into this object. Files that pytorch-tabnet wrote cannot be read.

        Parameters
        ----------
        filepath : str or path
            A file that `save_model` wrote.
        """
        model = tabdet.load(filepath)
        if type(model).__name__ != self._kind:
            raise ValueError(f"{filepath} holds a {type(model).__name__}, not a {self._kind}.")
        used = model.settings_
        self.set_params(**{name: used[name] for name in (*_SAME_NAMES, "grouped_features")})
        self.set_params(cat_idxs=model.categorical_features, seed=used["random_state"])
        self.set_params(**translation.optimiser_arguments(used))
        self.cat_emb_dim, self.clip_value = used["category_embedding"], used["max_gradient_norm"]
        self.lambda_sparse = used.get("lambda_sparse")
        self._keep(model)

    @property
    def feature_importances_(self) -> np.ndarray:
        """ndarray of shape (n_columns,): Each column's share of the attention."""
        return self._model.feature_importances_

    @property
    def network(self) -> torch.nn.Module:
        """tabdet.nn.TabNet: The fitted network."""
        return self._model.module_

    @property
    def best_epoch(self) -> int:
        """int: The epoch that was kept, from 0."""
        return max(int(self._model.n_iter_[0]) - 1, 0)

    @property
    def best_cost(self) -> float:
        """float: The score that decided early stopping: the last metric on the last set."""
        metric = getattr(self._model, "stopping_metric", "loss")
        fitted = self._model._result
        scores = fitted.origin.get("scores_before_scaling", fitted.scores)  # as in `history`
        scores = scores or {"loss": self.history["loss"][-1]}
        return scores[getattr(metric, "__name__", metric)]

    @property
    def device(self) -> torch.device:
        """torch.device: The GPU that `device_name` names if there is one, or else the CPU."""
        is_on_gpu = str(self.device_name).startswith("cuda") and torch.cuda.is_available()
        return torch.device(self.device_name if is_on_gpu else "cpu")

    @property
    def _model(self) -> Any:
        check_is_fitted(self, "estimator_")
        return self.estimator_

    def _settings(self, max_epochs: int, patience: int, batch_size: int | None) -> dict[str, Any]:
        """The tabdet settings that all four models derive in the same way."""
        if batch_size is None and (self.scheduler_params or {}).get("is_batch_level"):
            batch_size = 1024  # The script has counted its steps with pytorch-tabnet's default.
        given = {name: getattr(self, name) for name in _SAME_NAMES} | {
            "grouped_features": self.grouped_features or None,
            "category_embedding": translation.widest(self.cat_emb_dim),
            "categorical_features": None if self.cat_idxs is None else list(self.cat_idxs) or None,
            "max_gradient_norm": self.clip_value or None,
            "batch_size": batch_size,
        }
        return {name: value for name, value in given.items() if value is not None} | {
            "random_state": self.seed,
            "verbose": int(self.verbose > 0),
            "device": "auto" if self.device_name == "auto" else str(self.device),
            "n_members": 1,
            "validation_fraction": None,
            "max_epochs": max_epochs,
            "patience": patience or None,
            **translation.optimiser_settings(self.optimizer_fn, self.optimizer_params),
            **translation.scheduler_settings(self.scheduler_fn, self.scheduler_params),
        }

    def _fit(self, settings: dict[str, Any], callbacks: Any, warm_start: bool, **data: Any) -> Self:
        model, earlier = getattr(tabdet, self._kind)(**settings), vars(self).get("estimator_")
        if warm_start and earlier is not None:
            kept = _architecture(earlier) | {"warm_start": True}
            model = copy.copy(earlier).set_params(**model.get_params(deep=False) | kept)
        if callbacks:
            import_module("tabdet.training")  # It imports Lightning without side effects.
            from tabdet.compat.callbacks import Relay

            model.callbacks = [Relay(self, callbacks)]
        self.__dict__.pop("estimator_", None)  # A callback must not predict with the last fold's.
        try:
            earlier = model.fit(**data)
        finally:
            if earlier is not None:
                self._keep(earlier)
        return self

    def _note_meaningless(self, allowed: set[str], arguments: dict[str, Any], **more: Any) -> None:
        if unknown := sorted(set(arguments) - allowed):
            raise TypeError(f"fit() got an unexpected keyword argument {unknown[0]!r}")
        translation.note_meaningless(values_of(self) | arguments | more)

    def _keep(self, model: Any) -> None:
        self.estimator_ = model.set_params(callbacks=None)
        self.history = self._renamed(model.history_, model.settings_["learning_rate"])

    def _renamed(self, history: dict[str, list[float]], rate: float) -> History:
        losses = history["train_loss"]
        renamed = History(loss=list(losses), lr=history.get("learning_rate", [rate] * len(losses)))
        for name, scores in history.items():
            for own in self._history_names(name) if name != "learning_rate" else ():
                renamed[own] = list(scores)
        return renamed

    def _history_names(self, name: str) -> list[str]:
        return [name.replace("_log_loss", "_logloss")]


def _documented(model: Estimator) -> Estimator:
    return with_sections(model, inspect.cleandoc(_Model.__doc__ or "").split("\n\n")[1:])


class _Supervised(_Model):
    def fit(
        self,
        X_train: Any,
        y_train: Any,
        eval_set: Sequence[Any] | None = None,
        eval_name: Sequence[str] | None = None,
        eval_metric: Sequence[Any] | None = None,
        loss_fn: Any = None,
        weights: Any = 0,
        max_epochs: int = 100,
        patience: int = 10,
        batch_size: int | None = None,
        virtual_batch_size: int | None = None,
        *,
        callbacks: Any = None,
        from_unsupervised: TabNetPretrainer | None = None,
        warm_start: bool = False,
        augmentations: ClassificationSMOTE | None = None,
        **loader: Any,
    ) -> Self:
        """Train the model. The last metric on the last set decides early stopping.

        Parameters
        ----------
        X_train : array-like of shape (n_rows, n_columns)
            The training rows.
        y_train : array-like of shape (n_rows,) or (n_rows, n_targets)
            Their targets.
        eval_set : list of (X, y), default=None
            Rows to validate on. No others are held out.
        eval_name : list of str, default=None
            A name for each set, in `history`. None gives "val_0" and so on.
        eval_metric : list of str or Metric, default=None
            The scores to record. None is "mse" for a regressor, "auc" for two classes, "accuracy"
            for more, and "logloss" for several tasks.
        loss_fn : function or list of functions, default=None
            A torch loss, or one for each task. None is squared error or cross entropy.
        weights : 0, 1, dict or array-like, default=0
            Weights in the loss. 0 gives none, and 1 balances the classes. A dict has one for each
            class, and an array one for each row.
        max_epochs : int, default=100
            The most passes over the training rows.
        patience : int, default=10
            The epochs without improvement after which training stops. 0 trains to the end.
        batch_size : int, default=None
            The rows in each step. None takes tabdet's default, or 1,024 with a scheduler that moves
            by batch.
        virtual_batch_size : int, default=None
            Ignored, with a warning.
        callbacks : list of Callback, default=None
            Called as training goes on.
        from_unsupervised : TabNetPretrainer, default=None
            A fitted pretrainer to fine-tune.
        warm_start : bool, default=False
            Whether to continue the last fit.
        augmentations : ClassificationSMOTE or RegressionSMOTE, default=None
            Mixes pairs of training rows.
        **loader
            pytorch-tabnet's `num_workers`, `drop_last`, `pin_memory` and `compute_importance`. They
            are ignored, with a warning.

        Returns
        -------
        self
            The estimator, fitted.
        """
        if not isinstance(augmentations, ClassificationSMOTE | None):
            raise ValueError(
                "augmentations must be tabdet.compat's ClassificationSMOTE or RegressionSMOTE."
            )
        shape = {name: getattr(augmentations, name, None) for name in ("alpha", "beta")}
        allowed = _LOADER_ARGUMENTS | {"compute_importance"}
        self._note_meaningless(allowed, loader, virtual_batch_size=virtual_batch_size, **shape)
        weight = translation.sample_weight(weights, None if is_regressor(self) else y_train)
        sets = translation.named_sets(eval_set or [], eval_name)
        metrics = list(map(translation.metric, eval_metric or [self._usual_metric(y_train)]))
        settings = self._settings(max_epochs, patience, batch_size) | {
            "loss": translation.loss(loss_fn),
            "mixing": augmentations.p if augmentations else 0.0,
        }
        if sets:
            settings |= {"metrics": metrics[:-1], "stopping_metric": metrics[-1]}
        if self.lambda_sparse is not None:
            settings["lambda_sparse"] = self.lambda_sparse
        if from_unsupervised is not None:
            settings = _on_pretrainer(settings, from_unsupervised._model)
        data = {"X": X_train, "y": y_train, "sample_weight": weight, "eval_set": sets}
        return self._fit(settings, callbacks, warm_start and from_unsupervised is None, **data)

    def predict(self, X: Any) -> Any:
        """Predict the class or the targets of each row.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_columns)
            Rows with the columns that training had.

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_targets)
            The predictions.
        """
        return self._model.predict(X)

    def _usual_metric(self, y: Any) -> str:
        return "mse" if is_regressor(self) else "logloss"


def _architecture(model: Any) -> dict[str, Any]:
    """The settings that a fit must share with the fitted model that it starts from."""
    design = {name: model.settings_[name] for name in Design._fields}
    return design | {"categorical_features": model.categorical_features}


def _on_pretrainer(settings: dict[str, Any], pretrainer: Any) -> dict[str, Any]:
    """In a conflict the pretrainer's architecture wins, as in pytorch-tabnet, with a warning."""
    theirs = _architecture(pretrainer)
    for name, value in theirs.items():
        if str(settings.get(name, value)) != str(value):
            message = f"{name} is {settings[name]!r}, but the pretrainer's {value!r} is used."
            warnings.warn(message, stacklevel=3)
    return settings | theirs | {"pretrainer": pretrainer}


class _Classifier(_Supervised):
    """With several tasks, probabilities and classes are lists, with an entry for each."""

    def predict_proba(self, X: Any) -> Any:
        """Predict the probability of each class.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_columns)
            Rows with the columns that training had.

        Returns
        -------
        ndarray of shape (n_rows, n_classes), or a list of these
            The columns follow `classes_`. Several tasks give a list.
        """
        return self._model.predict_proba(X)

    @property
    def classes_(self) -> Any:
        """ndarray or list of ndarray: The sorted classes, or those of each task."""
        return self._model.classes_


@_documented
class TabNetClassifier(ClassifierMixin, _Classifier):
    """A stand-in for pytorch-tabnet's `TabNetClassifier`, on tabdet's TabNet.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from tabdet.compat import TabNetClassifier
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> model = TabNetClassifier(n_d=8, n_a=8)
    >>> model = model.fit(X[:400], y[:400], eval_set=[(X[400:], y[400:])], max_epochs=10)
    >>> round(max(model.history["val_0_auc"]), 2)
    1.0
    """

    _kind = "TabNetClassifier"

    @property
    def target_mapper(self) -> dict[Any, int]:
        """dict: The index of each class."""
        return {label: index for index, label in enumerate(self.classes_)}

    @property
    def preds_mapper(self) -> dict[str, Any]:
        """dict: The class of each index, which is given as a string."""
        return {str(index): label for index, label in enumerate(self.classes_)}

    def _usual_metric(self, y: Any) -> str:
        return "auc" if len(set(np.ravel(y).tolist())) == 2 else "accuracy"


@_documented
class TabNetMultiTaskClassifier(_Classifier):
    """A stand-in for pytorch-tabnet's `TabNetMultiTaskClassifier`, on tabdet's TabNet."""

    _kind = "TabNetMultiTaskClassifier"

    def predict(self, X: Any) -> list[np.ndarray]:
        """Predict the class of each row in each task.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_columns)
            Rows with the columns that training had.

        Returns
        -------
        list of ndarray of shape (n_rows,)
            Each task's labels, as they were given.
        """
        tasks = zip(self.classes_, self.predict_proba(X), strict=True)
        return [classes[own.argmax(1)] for classes, own in tasks]


@_documented
class TabNetRegressor(RegressorMixin, _Supervised):
    """A stand-in for pytorch-tabnet's `TabNetRegressor`, on tabdet's TabNet."""

    _kind = "TabNetRegressor"


@_documented
class TabNetPretrainer(_Model):
    """A stand-in for pytorch-tabnet's `TabNetPretrainer`, on tabdet's pretraining."""

    _kind = "TabNetPretrainer"

    def fit(
        self,
        X_train: Any,
        eval_set: Sequence[Any] | None = None,
        eval_name: Sequence[str] | None = None,
        loss_fn: Any = None,
        pretraining_ratio: float | None = None,
        weights: Any = 0,
        max_epochs: int = 100,
        patience: int = 10,
        batch_size: int | None = None,
        virtual_batch_size: int | None = None,
        *,
        callbacks: Any = None,
        warm_start: bool = False,
        **loader: Any,
    ) -> Self:
        """Train the encoder without labels.

        Parameters
        ----------
        X_train : array-like of shape (n_rows, n_columns)
            The training rows.
        eval_set : list of array-like, default=None
            Tables to validate on. The last one decides early stopping.
        eval_name : list of str, default=None
            A name for each set, in `history`. None gives "val_0" and so on.
        loss_fn : function, default=None
            Ignored, with a warning.
        pretraining_ratio : float in (0, 1), default=None
            The share of cells that are corrupted. None takes tabdet's default.
        weights : 0 or array-like of shape (n_rows,), default=0
            Each row's weight in the loss. 0 gives none.
        max_epochs : int, default=100
            The most passes over the training rows.
        patience : int, default=10
            The epochs without improvement after which training stops. 0 trains to the end.
        batch_size : int, default=None
            The rows in each step. None takes tabdet's default, or 1,024 with a scheduler that moves
            by batch.
        virtual_batch_size : int, default=None
            Ignored, with a warning.
        callbacks : list of Callback, default=None
            Called as training goes on.
        warm_start : bool, default=False
            Whether to continue the last fit.
        **loader
            pytorch-tabnet's `num_workers`, `drop_last` and `pin_memory`. They are ignored, with a
            warning.

        Returns
        -------
        self
            The estimator, fitted.
        """
        own = {"lambda_sparse": self.lambda_sparse, "loss_fn": loss_fn}
        own = {f"the pretrainer's {name}": value for name, value in own.items()}
        self._note_meaningless(
            _LOADER_ARGUMENTS, loader, virtual_batch_size=virtual_batch_size, **own
        )
        settings = self._settings(max_epochs, patience, batch_size)
        if pretraining_ratio is not None:
            settings["pretraining_ratio"] = pretraining_ratio
        sets = translation.named_sets([(X,) for X in eval_set or []], eval_name)
        data = {"X": X_train, "sample_weight": translation.sample_weight(weights, None)}
        return self._fit(settings, callbacks, warm_start, eval_set=sets, **data)

    def predict(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        """Reconstruct rows. In both results, a category is the index of its level.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_columns)
            Rows with the columns that training had.

        Returns
        -------
        reconstruction : ndarray of shape (n_rows, n_columns)
            The network's estimate of each cell.
        encoded : ndarray of shape (n_rows, n_columns)
            X itself.
        """
        reconstruction = self._model._apply(X, pretext.reconstruct)
        return reconstruction.numpy(), self._model._encode(X).numpy().copy()

    def _history_names(self, name: str) -> list[str]:
        return [name.removesuffix("loss") + ending for ending in ("unsup_loss", "unsup_loss_numpy")]
