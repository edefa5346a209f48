"""What a fit shows while it runs: one progress bar, and a line if it must compile."""

from __future__ import annotations

import sys
import time
from contextlib import AbstractContextManager
from math import inf
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import ProgressBar
from numba.core import event
from tqdm.auto import tqdm

from tabdet.learning.ensemble import MAIN_STAGE


class OneBar(ProgressBar):
    """Counts steps. With early stopping, the time left is an upper limit."""

    def __init__(self) -> None:
        super().__init__()
        self._bar: Any = None
        self._enabled, self._follows_batches, self._title, self._started = True, False, "", 0.0

    def enable(self) -> None:
        self._enabled = True

    def disable(self) -> None:
        self._enabled = False

    def show(self, title: str, learner: Any, is_last: bool = False) -> None:
        """For tabdet's modules, which call this after each step of every stage."""
        title += "" if learner.stage == MAIN_STAGE else f" ({learner.stage})"
        if self._bar is None:
            self._open(title, learner.most_steps, learner.n_steps)
        bar, total = self._bar, learner.n_steps if is_last else learner.most_steps
        if title != self._title or learner.n_steps < bar.n or is_last:  # The bar starts over.
            self._title = title
            bar.set_description(title, refresh=False)
            bar.reset(total)
        bar.set_postfix(learner.headline, refresh=False)
        bar.update(learner.n_steps - bar.n)
        if is_last:
            bar.start_t = self._started  # The last line gives the time of the whole fit.
            self.on_exception()

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._follows_batches = self._bar is None  # as for a user's own module
        total = trainer.estimated_stepping_batches
        total = total if 0 < total < inf else inf
        if self._follows_batches:
            self._open(f"Training on {pl_module.device}", total, trainer.global_step)
        elif total < self._bar.total:
            self._bar.total = total

    def on_train_batch_end(self, trainer: Trainer, *args: Any, **kwargs: Any) -> None:
        if self._follows_batches:
            self._bar.set_postfix(trainer.progress_bar_metrics, refresh=False)
            self._bar.update()

    def on_train_end(self, *args: Any) -> None:
        if self._follows_batches:
            self._bar.total = self._bar.n  # An early stop is a finish too.
            self.on_exception()

    def _open(self, title: str, total: float, initial: int) -> None:
        self._title, self._started = title, time.time()
        options: Any = {"unit": "step", "dynamic_ncols": True, "disable": not self._enabled}
        self._bar = tqdm(desc=title, total=total, initial=initial, **options)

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
