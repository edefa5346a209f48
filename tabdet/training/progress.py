"""One progress bar for a whole fit."""

from __future__ import annotations

from typing import Any

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import ProgressBar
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
        self._bar = tqdm(
            desc=getattr(pl_module, "title", "Training"),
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
