"""The one adapter from a learner to a LightningModule.

Lightning's batches are the steps of the main learner, so `max_steps`, epochs and callbacks count
rounds or batches. The stages before and after it take their steps within `setup` and
`on_train_end`. Before any step, `_between_steps` writes checkpoints and acts on signals.
"""

from __future__ import annotations

import io
import warnings
from collections.abc import Mapping
from dataclasses import replace
from enum import IntEnum
from typing import Any, ClassVar, Self

import fsspec
import lightning.pytorch as pl
import torch
from torch import nn

from tabdet import internals, model_files
from tabdet.exact.compiler import use_kernels
from tabdet.learning.ensemble_learner import MAIN_STAGE, EnsembleLearner
from tabdet.learning.family import Family
from tabdet.learning.fitted import Fitted
from tabdet.learning.gradient_descent import GradientLearner
from tabdet.learning.member_scores import logged_scores
from tabdet.learning.prepare import Hardware, Recipe, prepare
from tabdet.parallel import threads
from tabdet.settings import Plain, one_of, require, values_of
from tabdet.stages import Fit
from tabdet.training.checkpoint import Checkpoints, is_at_limit
from tabdet.training.data import TableDataModule
from tabdet.training.progress import OneBar
from tabdet.training.signals import Signals

_DURING_A_FIT = "_hardware", "_checkpoints", "_signals", "_fit", "_snapshot"
_LOADER_OPTIONS = "hparams_file", "strict", "weights_only"  # Lightning's; none applies here.


class _Request(IntEnum):
    """What a worker needs all workers to do next. If requests differ, the largest goes first."""

    STEP = 0
    STOP = 1
    SCORES = 2
    SNAPSHOT = 3


class LearnerModule(pl.LightningModule):
    """The base of the public modules in `modules.py`, which document its arguments."""

    title: ClassVar[str]
    shards_rows: ClassVar[bool]
    _family: ClassVar[Family]
    fitted: Fitted
    model: nn.Module | None
    weights: nn.ParameterList | None  # those that gradient descent is training
    _notes: Mapping[str, Any] = {}  # a caller's additions to `Fitted.origin`
    # These last only as long as a fit. tabdet's Trainer sets the first three.
    _hardware = Hardware()
    _checkpoints: Checkpoints | None = None
    _signals: Signals | None = None
    _fit: Fit | None = None
    _snapshot: tuple[int, Fitted] | None = None  # the latest, with its step

    def __init_subclass__(cls, family: Family | None = None, **arguments: Any) -> None:
        super().__init_subclass__(**arguments)
        if family is not None:
            cls._family, cls.title, cls.shards_rows = family, family.title, family.shards_rows

    def __init__(
        self,
        task: str | None = None,
        *,
        pretrained: Fitted | None = None,
        warm_start: Fitted | None = None,
        **settings: Any,
    ) -> None:
        super().__init__()
        family, self.automatic_optimization = self._family, False
        require("task", task, one_of(*family.tasks))
        if pretrained is not None and family.pretraining is None:
            raise TypeError(f"A {type(self).__name__} takes no pretrained model.")
        given = family.tasks[task][0](**settings)
        self._recipe = Recipe(family, task, given, warm_start, pretrained)

    def to_estimator(self) -> Any:
        """Give the model as a scikit-learn estimator, to predict with and save.

        Returns
        -------
        estimator
            The fitted estimator. During a fit, it holds the model so far.
        """
        if (fitted := self._latest_model()) is None:
            raise ValueError("This module has no model yet: train it with Trainer.fit.")
        return model_files.as_estimator(self._recipe, fitted)

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls, checkpoint_path: Any, map_location: Any = None, **arguments: Any
    ) -> Self:
        """Read a trained module from a file that `ModelCheckpoint` wrote.

        Parameters
        ----------
        checkpoint_path : str, path or file object
            The checkpoint.
        map_location : object, default=None
            Ignored. The model is always on the CPU.
        **arguments
            Arguments for the constructor, in place of the saved ones.

        Returns
        -------
        LightningModule
            The module, with its model.
        """
        if hasattr(checkpoint_path, "read"):
            content = checkpoint_path.read()
        else:
            with fsspec.open(str(checkpoint_path), expand=False) as file:
                content = file.read()
        model = model_files.from_bytes(content, checkpoint_path)
        if model._family is not cls._family:
            raise ValueError(f"{checkpoint_path} is of {model._family.name}, not {cls.__name__}.")
        pretrained = getattr(getattr(model, "pretrainer", None), "_fitted", None)
        saved = {"task": model._task, "pretrained": pretrained, **values_of(model._settings)}
        if cls.__init__ is not LearnerModule.__init__:  # A subclass uses `save_hyperparameters`.
            saved = torch.load(io.BytesIO(content), "cpu", weights_only=True)
            saved = saved.get(cls.CHECKPOINT_HYPER_PARAMS_KEY, {})
        module = cls(**saved | {n: v for n, v in arguments.items() if n not in _LOADER_OPTIONS})
        module.fitted, module.model = model._fitted, model.module_
        return module

    def __setattr__(self, name: str, value: Any) -> None:
        """Lightning notes each hook's name here, for which torch's checks are slow and needless."""
        if (value is None or type(value) is str) and name in vars(self):
            vars(self)[name] = value
        else:
            super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        """A copy that is made during a fit holds the model so far, and nothing of the fit."""
        state = {n: v for n, v in super().__getstate__().items() if n not in _DURING_A_FIT}
        return state | ({"fitted": fitted} if (fitted := self._latest_model()) else {})

    def runs_on_kernels(self, device: torch.device) -> bool:
        return use_kernels(device) and getattr(self._recipe.settings, "arithmetic", 0) != "native"

    @property
    def headline(self) -> dict[str, float]:
        """The latest score for a progress bar."""
        return self._fit.main.headline if self._fit and self._fit.main else {}

    def setup(self, stage: str) -> None:
        data, trainer = self.trainer.datamodule, self.trainer  # type: ignore[attr-defined]
        if stage != "fit" or not isinstance(data, TableDataModule):
            name = type(self).__name__
            raise ValueError(f"Train a {name} with Trainer.fit and a TableDataModule.")
        vars(self).pop("fitted", None)
        self.model, self._snapshot, self._has_stopped = None, None, False
        hardware = self._hardware._replace(device=trainer.strategy.root_device)
        setup = prepare(self._recipe, data.rows, data.eval_sets, hardware)
        self._fit = fit = Fit(setup, is_resumable=self._checkpoints is not None)
        if self._checkpoints is not None:
            self._checkpoints.resume(fit)
        while fit.main is None:
            self._between_steps()
            self._step()
        main = fit.main
        self.settings, self.most_steps = main.settings, main.most_steps
        self.steps_per_epoch, self._history = main.steps_per_epoch, main.history
        if isinstance(main, GradientLearner):
            self.weights, main.backward = main.weights, self.manual_backward
            main.step_optimizer = lambda: self.optimizers().step()  # type: ignore[union-attr]
        given = {"task": self._recipe.task} | values_of(self._recipe.settings)
        resolved = fit.derived.as_reported(main.settings)
        self._log_settings(given | {f"resolved/{name}": each for name, each in resolved.items()})
        self._show(main)
        if not self._is_over:  # Or else Lightning would skip its loop, and `on_train_end` with it.
            internals.count_steps_from(trainer, main.n_steps, main.steps_per_epoch)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        if isinstance(self._main, GradientLearner):
            return self._main.optimizer
        # Lightning counts steps, for loggers and checkpoints, only through an optimiser.
        rate = getattr(self.settings, "learning_rate", 0.0)
        return _StepCounter([torch.zeros(1)], {"lr": rate, "weight_decay": 0})

    def backward(self, loss: torch.Tensor, *args: Any, **kwargs: Any) -> None:
        _backward(loss, *args, **kwargs)

    def on_train_start(self) -> None:
        if self._is_over:  # as when a finished run is resumed
            internals.count_steps_from(self.trainer, self._main.n_steps, self.steps_per_epoch)
            self.trainer.should_stop = True

    def on_train_batch_start(self, batch: int, batch_idx: int) -> int | None:
        self._between_steps()
        if self._agree_on(_Request.STOP if self._is_over else _Request.STEP) == _Request.STEP:
            return None
        self._has_stopped = self.trainer.should_stop = True
        return -1

    def training_step(self, batch: int, batch_idx: int) -> None:
        self._step()
        if not isinstance(self._main, GradientLearner):
            self.optimizers().step()  # type: ignore[union-attr]
        self.trainer.should_stop |= self._main.is_done

    def validation_step(self, batch: int, batch_idx: int) -> None:
        """Only reports. What decides anything is computed while training, with exact sums."""
        self._agree_on(_Request.SCORES)
        scores = logged_scores(self._main.problem, self._main.members)
        scores |= {name: values[-1] for name, values in self._main.history.items()}
        for name, score in scores.items():
            value = torch.tensor(score, dtype=torch.float64)
            self.log(name, value, prog_bar=name in self.headline, batch_size=1)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """A `ModelCheckpoint` holds the model that the fit would give if it stopped here."""
        if (fitted := self._latest_model()) is not None:
            content = model_files.to_bytes(model_files.as_estimator(self._recipe, fitted))
            checkpoint["tabdet"] = torch.frombuffer(bytearray(content), dtype=torch.uint8)
            checkpoint["state_dict"] |= fitted.module.state_dict(prefix="model.")

    def on_train_end(self) -> None:
        """Stop the main learner, and take the steps that follow it."""
        fit, main = self._fit, self._main
        assert fit is not None
        if not self._has_stopped:
            self._agree_on(_Request.STOP)
        if self._checkpoints is not None:
            self._checkpoints.before_stop()
        main.is_stopped = self._has_stopped = True
        while not fit.is_done:
            self._between_steps()
            self._step()
        if self._checkpoints is not None:
            self._checkpoints.close()
        self.fitted = self._with_notes(fit.result())
        self.model, self.weights, self._fit, self._snapshot = self.fitted.module, None, None, None
        self._show(main, is_last=True)
        if self.loggers:
            self._log_settings({"fingerprint": self.fitted.fingerprint})

    @property
    def _main(self) -> EnsembleLearner:
        assert self._fit is not None and self._fit.main is not None
        return self._fit.main

    @property
    def _is_over(self) -> bool:
        return self._main.is_done or is_at_limit(self.trainer, self._main)

    def _between_steps(self) -> None:
        checkpoints, signals = self._checkpoints, self._signals
        threads.stop_if_abandoned()
        if checkpoints is not None and (checkpoints.is_due or (signals and signals.pending)):
            checkpoints.write()
        if signals is not None:
            signals.between_steps()

    def _step(self) -> None:
        assert self._fit is not None
        if self._fit.main is None and isinstance(self._fit.current, GradientLearner):
            self._fit.current.backward = _backward  # a blend's candidate
        self._fit.step()
        if self._fit.current is not None:
            self._show(self._fit.current)

    def _latest_model(self, is_agreed: bool = False) -> Fitted | None:
        """The last snapshot has to do after a step that failed, or once other workers have left."""
        fit, (step, fitted) = self._fit, self._snapshot or (0, None)
        if fit is None or fit.main is None:
            return vars(self).get("fitted")
        have_left = self._has_stopped and self._hardware.group is not None
        if fit.main.n_steps != step and fit.is_whole and not have_left:
            if not is_agreed:
                self._agree_on(_Request.SNAPSHOT)
            fitted = self._with_notes(fit.snapshot())
            self._snapshot = fit.main.n_steps, fitted
        return fitted

    def _agree_on(self, own: _Request) -> _Request:
        """Scores and snapshots are collectives, but only some workers have callbacks that ask."""
        while (group := self._hardware.group) is not None:
            agreed = _Request(int(group.reduce(torch.tensor([own]), takes_maximum=True)))
            if agreed == own or agreed == _Request.STOP:
                return agreed
            if agreed == _Request.SCORES:
                logged_scores(self._main.problem, self._main.members)
            else:
                self._latest_model(is_agreed=True)
        return own

    def _with_notes(self, fitted: Fitted) -> Fitted:
        return replace(fitted, origin={**fitted.origin, **self._notes})

    def _show(self, learner: Any, is_last: bool = False) -> None:
        if isinstance(bar := self.trainer.progress_bar_callback, OneBar):
            device = self._hardware.float32_device or self.trainer.strategy.root_device
            stage = "" if learner.stage == MAIN_STAGE else f" ({learner.stage})"
            title = f"{self.title} on {device}{stage}"
            bar.show(title, learner.n_steps, learner.most_steps, learner.headline)
            if is_last:
                bar.finish()

    def _log_settings(self, values: dict[str, Any]) -> None:
        plain = {n: v if isinstance(v, Plain) else repr(v) for n, v in values.items()}
        for logger in self.loggers if self.trainer.is_global_zero else ():
            try:
                logger.log_hyperparams(plain)
            except Exception as error:  # Such as a server's limit. It must not cost the model.
                warnings.warn(
                    f"{type(logger).__name__} could not record the settings, which does not affect "
                    f"the model: {error}",
                    stacklevel=1,
                )


def _backward(outputs: torch.Tensor, *args: Any, **kwargs: Any) -> None:
    """Autograd's engine would start the driver of any GPU, and threads that forbid a fork."""
    if not (outputs.is_cpu and args and internals.backward_without_engine(outputs, *args)):
        outputs.backward(*args, **kwargs)


class _StepCounter(torch.optim.Optimizer):
    @internals.skip_profiler
    def step(self, closure: Any = None) -> Any:
        return None if closure is None else closure()
