"""What a fit shows while it runs: one progress bar, and a line if it must compile."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from math import inf
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import ProgressBar
from numba.core import event

from tabdet import progress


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

    def show(self, title: str, n_done: int, total: float, scores: Mapping[str, Any] = {}) -> None:
        if self._bar is None:
            options: Any = {"unit": "step", "dynamic_ncols": True, "disable": not self._enabled}
            self._started = time.time()
            self._bar = progress.bar_type()(desc=title, total=total, initial=n_done, **options)
        elif title != self._title or n_done < self._bar.n:  # Another stage has begun.
            self._bar.set_description(title, refresh=False)
            self._bar.initial, self._bar.postfix = 0, None
            self._bar.reset(total)
        self._title, self._scores = title, scores
        if self._bar.update(n_done - self._bar.n):  # Scores are formatted only when it redraws.
            self._bar.set_postfix(scores)

    def finish(self) -> None:
        """An early stop is a finish too. The last line gives the time of the whole fit."""
        self._bar.set_postfix(self._scores, refresh=False)
        self._bar.total, self._bar.start_t = self._bar.n, self._started
        self.close()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._follows_batches = self._bar is None  # tabdet's modules call `show` themselves.
        limit = trainer.estimated_stepping_batches
        limit = limit if limit > 0 else inf
        if self._follows_batches:
            self.show(f"Training on {pl_module.device}", trainer.global_step, limit, {})
        else:
            self._bar.total = min(limit, self._bar.total)

    def on_train_batch_end(self, trainer: Trainer, *args: Any, **kwargs: Any) -> None:
        if self._follows_batches:
            self.show(self._title, self._bar.n + 1, inf, trainer.progress_bar_metrics)

    def on_train_end(self, *args: Any) -> None:
        if self._follows_batches:
            self.finish()

    def on_exception(self, *args: Any) -> None:
        self.close()


@contextmanager
def showing_passes(is_shown: bool) -> Iterator[None]:
    """For passes over files that come before any fit."""
    bar = OneBar()
    try:
        with progress.shown_by(bar.show if is_shown else None):
            yield
    finally:
        bar.close()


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
            progress.bar_type().write(message, file=sys.stderr)

    def on_end(self, compilation: Any) -> None:
        pass
