"""pytorch-tabnet's callbacks, driven by Lightning's hooks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import lightning.pytorch as pl


class Relay(pl.Callback):
    def __init__(self, model: Any, callbacks: Sequence[Any]) -> None:
        self._model, self._callbacks = model, callbacks

    def on_train_start(self, trainer: pl.Trainer, module: Any) -> None:
        self._model._stop_training = False
        self._call(trainer, "set_trainer", self._model)
        self._call(trainer, "on_train_begin", {})

    def on_train_epoch_start(self, trainer: pl.Trainer, module: Any) -> None:
        self._call(trainer, "on_epoch_begin", trainer.current_epoch, {})

    def on_train_batch_start(self, trainer: pl.Trainer, module: Any, batch: int, *_: Any) -> None:
        self._call(trainer, "on_batch_begin", batch, {})

    def on_train_batch_end(
        self, trainer: pl.Trainer, module: Any, outputs: Any, batch: int, *_: Any
    ) -> None:
        self._call(trainer, "on_batch_end", batch, {})

    def on_train_epoch_end(self, trainer: pl.Trainer, module: Any) -> None:
        history = self._model._renamed(module._history, module.settings.learning_rate)
        self._model.history = history
        logs = {name: values[-1] for name, values in history.items()}
        self._call(trainer, "on_epoch_end", trainer.current_epoch, logs)

    def on_train_end(self, trainer: pl.Trainer, module: Any) -> None:
        self._call(trainer, "on_train_end", {})

    def _call(self, trainer: pl.Trainer, hook: str, *arguments: Any) -> None:
        for callback in self._callbacks:
            getattr(callback, hook)(*arguments)
        trainer.should_stop |= self._model._stop_training
