"""What a fit shows while it runs: one progress bar, and a line if it must compile."""

from __future__ import annotations

import sys
from contextlib import AbstractContextManager
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import ProgressBar
from numba.core import event
from tqdm.auto import tqdm


class OneBar(ProgressBar):
    """Counts steps. With early stopping, the time left is an upper limit."""

    def __init__(self) -> None:
        super().__init__()
        self._bar: Any = None
        self._enabled = True

    def enable(self) -> None:
        self._enabled = True

    def disable(self) -> None:
        self._enabled = False

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        limits = [getattr(pl_module, "most_steps", -1), trainer.estimated_stepping_batches]
        device = getattr(pl_module, "_float32_device", None) or trainer.strategy.root_device
        self._bar = tqdm(
            desc=f"{getattr(pl_module, 'title', 'Training')} on {device}",
            total=min((limit for limit in limits if 0 < limit < float("inf")), default=None),
            initial=trainer.global_step,
            unit="step",
            dynamic_ncols=True,
            disable=not self._enabled,
        )

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, *args: Any, **kwargs: Any
    ) -> None:
        scores = getattr(pl_module, "headline", None) or trainer.progress_bar_metrics
        self._bar.set_postfix(scores, refresh=False)
        self._bar.update()

    def on_train_end(self, *args: Any) -> None:
        self._bar.total = self._bar.n  # An early stop is a finish too.
        self.on_exception()

    def on_exception(self, *args: Any) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None


def announcing_compilation() -> AbstractContextManager[Any]:
    return event.install_listener("numba:compile", _Notice())


class _Notice(event.Listener):
    """numba reports only what it does not find in its cache."""

    _is_given = False

    def on_start(self, compilation: Any) -> None:
        function = compilation.data["dispatcher"].py_func
        if not self._is_given and function.__module__.startswith("tabdet."):
            self._is_given = True
            message = "Compiling CPU kernels for tabdet, for up to 30 s. Later runs load them."
            tqdm.write(message, file=sys.stderr)

    def on_end(self, compilation: Any) -> None:
        pass
