"""pytorch-tabnet's four models. Each `fit` builds a tabdet estimator, kept as `estimator_`."""

from __future__ import annotations

import copy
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
from tabdet.settings import values_of
from tabdet.tabnet import pretext
from tabdet.tabnet.settings import Design

_SAME_NAMES = ("n_d", "n_a", "n_steps", "gamma", "n_independent", "n_shared", "mask_type")
_LOADER_ARGUMENTS = {"num_workers", "drop_last", "pin_memory"}


@dataclass(eq=False, repr=False)
class _Model(BaseEstimator):
    """An argument that is left at None takes tabdet's default."""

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
        """Each row's shares of attention, which always add up to 1, and the masks by step."""
        return self._model.explain(X), dict(enumerate(self._model.masks(X).swapaxes(0, 1)))

    def save_model(self, path: str | PathLike[str]) -> str:
        """Write a tabdet model file, under the name that pytorch-tabnet would use."""
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        self._model.save(f"{path}.zip")
        return f"{path}.zip"

    def load_model(self, filepath: str | PathLike[str]) -> None:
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
        return self._model.feature_importances_

    @property
    def network(self) -> torch.nn.Module:
        return self._model.module_

    @property
    def best_epoch(self) -> int:
        return max(int(self._model.n_iter_[0]) - 1, 0)

    @property
    def best_cost(self) -> float:
        """The score that decided the stop: the last metric on the last set."""
        metric = getattr(self._model, "stopping_metric", "loss")
        fitted = self._model._result
        scores = fitted.origin.get("scores_before_scaling", fitted.scores)  # as in `history`
        scores = scores or {"loss": self.history["loss"][-1]}
        return scores[getattr(metric, "__name__", metric)]

    @property
    def device(self) -> torch.device:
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
        """Starts afresh unless `warm_start`. The last metric on the last set decides the stop."""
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
        return self._model.predict_proba(X)

    @property
    def classes_(self) -> Any:
        return self._model.classes_


class TabNetClassifier(ClassifierMixin, _Classifier):
    _kind = "TabNetClassifier"

    @property
    def target_mapper(self) -> dict[Any, int]:
        return {label: index for index, label in enumerate(self.classes_)}

    @property
    def preds_mapper(self) -> dict[str, Any]:
        return {str(index): label for index, label in enumerate(self.classes_)}

    def _usual_metric(self, y: Any) -> str:
        return "auc" if len(set(np.ravel(y).tolist())) == 2 else "accuracy"


class TabNetMultiTaskClassifier(_Classifier):
    _kind = "TabNetMultiTaskClassifier"

    def predict(self, X: Any) -> list[np.ndarray]:
        """Each task's labels, as they were given."""
        tasks = zip(self.classes_, self.predict_proba(X), strict=True)
        return [classes[own.argmax(1)] for classes, own in tasks]


class TabNetRegressor(RegressorMixin, _Supervised):
    _kind = "TabNetRegressor"


class TabNetPretrainer(_Model):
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
        """`eval_set` is a list of tables."""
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
        """The reconstruction of X, and X itself. In both, a category is its level's index."""
        reconstruction = self._model._apply(X, pretext.reconstruct)
        return reconstruction.numpy(), self._model._encode(X).numpy().copy()

    def _history_names(self, name: str) -> list[str]:
        return [name.removesuffix("loss") + ending for ending in ("unsup_loss", "unsup_loss_numpy")]
