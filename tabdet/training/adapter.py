"""The one adapter from a learner to a LightningModule.

Lightning's batches are the steps of the main learner, so `max_steps`, epochs and callbacks count
rounds or batches. The stages before and after it take their steps within `setup` and
`on_train_end`. Every step goes through `_step`, which shows, interrupts and checkpoints it.
"""

from __future__ import annotations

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
from tabdet.fitting import Fit
from tabdet.learning.early_stopping import logged_scores
from tabdet.learning.ensemble import MAIN_STAGE, EnsembleLearner
from tabdet.learning.family import Family
from tabdet.learning.fitted import Fitted
from tabdet.learning.gradient import GradientLearner
from tabdet.learning.prepare import Hardware, Recipe, prepare
from tabdet.parallel import threads
from tabdet.settings import Plain, one_of, require, values_of
from tabdet.training.checkpoint import Checkpoints, is_at_limit
from tabdet.training.data import TableDataModule
from tabdet.training.progress import OneBar
from tabdet.training.signals import Signals


class _Request(IntEnum):
    """What a worker needs all workers to do next. If requests differ, the largest goes first."""

    STEP = 0
    STOP = 1
    SCORES = 2
    SNAPSHOT = 3


class LearnerModule(pl.LightningModule):
    """Every fit starts afresh. Afterwards, `to_estimator()` gives a model to predict with and save.

    Args:
        task: "classification", "regression", or for TabNet "multitask". Pretraining has none.
        pretrained: for TabNet, the `fitted` of a `PretrainModule` to fine-tune.
        warm_start: the `fitted` of an earlier module of this kind, to train on.
        **settings: as for that task's estimator.
    """

    title: ClassVar[str]
    shards_rows: ClassVar[bool]
    _family: ClassVar[Family]
    fitted: Fitted
    model: nn.Module
    weights: nn.ParameterList | None  # those that gradient descent is training
    # tabdet's Trainer sets these while it runs.
    _hardware = Hardware()
    _checkpoints: Checkpoints | None = None
    _signals: Signals | None = None
    _fit: Fit | None = None
    _snapshot: tuple[int, Fitted] | None = None  # the last one, with its step
    _notes: Mapping[str, Any] = {}  # a caller's additions to `Fitted.origin`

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
        """The scikit-learn estimator that holds the trained model."""
        if not hasattr(self, "fitted"):
            raise ValueError("This module has no model yet: train it with Trainer.fit.")
        return model_files.as_estimator(self._recipe, self.fitted)

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls, checkpoint_path: Any, map_location: Any = None, strict: Any = None, **settings: Any
    ) -> Self:
        """A trained module from a `ModelCheckpoint` file. Its model is always on the CPU."""
        settings.pop("weights_only", None)  # It always is.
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
        module = cls.__new__(cls)  # A subclass may take other arguments.
        LearnerModule.__init__(module, **saved | settings)
        module.fitted, module.model = model._fitted, model.module_
        return module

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
        if hasattr(self, "fitted"):
            del self.fitted, self.model
        hardware = self._hardware._replace(device=trainer.strategy.root_device)
        setup = prepare(self._recipe, data.rows, data.eval_sets, hardware)
        self._fit = fit = Fit(setup, is_resumable=self._checkpoints is not None)
        self._snapshot = None
        if self._checkpoints is not None:
            self._checkpoints.resume(fit)
        while fit.main is None:
            self._step()
        main = fit.main
        self.settings, self.most_steps = main.settings, main.most_steps
        self.steps_per_epoch, self._history = main.steps_per_epoch, main.history
        if isinstance(main, GradientLearner):
            self.weights, main.backward = main.weights, self.manual_backward
            main.step_optimizer = lambda: self.optimizers().step()  # type: ignore[union-attr]
        given = {"task": self._recipe.task} | values_of(self._recipe.settings)
        resolved = setup.as_reported(main.settings)
        self._log_settings(given | {f"resolved/{name}": each for name, each in resolved.items()})
        if main.n_steps:
            internals.count_steps_from(trainer, main.n_steps, main.n_steps // main.steps_per_epoch)
            if main.is_done or is_at_limit(trainer, main):
                self._finish()
                trainer.should_stop = True  # Lightning then skips its loop and `on_train_end`.

    def configure_optimizers(self) -> torch.optim.Optimizer:
        if self._fit is not None and isinstance(self._fit.main, GradientLearner):
            return self._fit.main.optimizer
        # Lightning counts steps, for loggers and checkpoints, only through an optimiser.
        rate = getattr(self.settings, "learning_rate", 0.0)
        return _StepCounter([torch.zeros(1)], {"lr": rate, "weight_decay": 0})

    def on_train_batch_start(self, batch: int, batch_idx: int) -> int | None:
        if self._agree_on(_Request.STEP) == _Request.STEP:
            return None
        self._finish(is_agreed=True)
        self.trainer.should_stop = True
        return -1

    def training_step(self, batch: int, batch_idx: int) -> None:
        self._step()
        if not isinstance(self._main, GradientLearner):
            self.optimizers().step()  # type: ignore[union-attr]
        if self._main.is_done:
            self.trainer.should_stop = True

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
        fitted = getattr(self, "fitted", None)
        if self._fit and self._fit.main and self._fit.main.n_steps and self._fit.is_whole:
            fitted = self._model_so_far()
        if fitted is not None:
            content = model_files.to_bytes(model_files.as_estimator(self._recipe, fitted))
            checkpoint["tabdet"] = torch.frombuffer(bytearray(content), dtype=torch.uint8)
            checkpoint["state_dict"] = fitted.module.state_dict(prefix="model.")

    def on_train_end(self) -> None:
        if self._fit is not None:
            self._finish()

    @property
    def _main(self) -> EnsembleLearner:
        assert self._fit is not None and self._fit.main is not None
        return self._fit.main

    def _step(self) -> None:
        fit, checkpoints, signals = self._fit, self._checkpoints, self._signals
        assert fit is not None
        threads.stop_if_abandoned()
        if checkpoints is not None and (checkpoints.is_due or (signals and signals.pending)):
            checkpoints.write()
        if signals is not None:
            signals.between_steps()
        fit.step()
        if fit.current is not None:
            self._show(fit.current)

    def _finish(self, is_agreed: bool = False) -> None:
        """Stop the main learner, and take the steps that follow it."""
        fit, main = self._fit, self._main
        assert fit is not None
        if not is_agreed:
            self._agree_on(_Request.STOP)
        if self._checkpoints is not None:
            self._checkpoints.before_stop()
        main.is_stopped = True
        while not fit.is_done:
            self._step()
        if self._checkpoints is not None:
            self._checkpoints.close()
        self.fitted = self._with_notes(fit.result())
        self.model, self.weights, self._fit, self._snapshot = self.fitted.module, None, None, None
        self._show(main, is_last=True)
        if self.loggers:
            self._log_settings({"fingerprint": self.fitted.fingerprint})

    def _model_so_far(self, is_agreed: bool = False) -> Fitted:
        assert self._fit is not None
        if self._snapshot is None or self._snapshot[0] != self._main.n_steps:
            if not is_agreed:
                self._agree_on(_Request.SNAPSHOT)
            self._snapshot = self._main.n_steps, self._with_notes(self._fit.snapshot())
        return self._snapshot[1]

    def _agree_on(self, own: _Request) -> _Request:
        """Only some workers have callbacks and limits. The others must join in what those need."""
        while (group := self._hardware.group) is not None:
            agreed = _Request(int(group.reduce(torch.tensor([own]), takes_maximum=True)))
            if agreed == own or agreed == _Request.STOP:
                return agreed
            if agreed == _Request.SCORES:
                logged_scores(self._main.problem, self._main.members)
            else:
                self._model_so_far(is_agreed=True)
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
                warnings.warn(f"{type(logger).__name__} lost the settings: {error}", stacklevel=1)


class _StepCounter(torch.optim.Optimizer):
    @internals.skip_profiler
    def step(self, closure: Any = None) -> Any:
        return None if closure is None else closure()
