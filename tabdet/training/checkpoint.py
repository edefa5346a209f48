"""Checkpoints from which a fit goes on to the very model of an unbroken run.

They hold nothing about rows, devices or workers, so any of these may differ on the next attempt.
"""

from __future__ import annotations

import pickle
import signal
import threading
import time
import warnings
from os import PathLike
from pathlib import Path
from typing import Any

import lightning.pytorch as pl
import torch

from tabdet.atomic import check_writable, remove_leftovers, replacing
from tabdet.parallel import workers
from tabdet.training.run_name import is_of_another_release, run_name

_FILE = "last.ckpt"
_STOPPER_SETTINGS = [
    *("monitor", "mode", "min_delta", "patience"),
    *("stopping_threshold", "divergence_threshold", "_check_on_train_epoch_end"),
]


class Resumption(pl.Callback):
    """Loads and writes between steps, when the state is whole. Only rank 0 touches the disk."""

    def __init__(self, folder: str | PathLike[str], interval: float) -> None:
        self._folder, self._interval = Path(folder).expanduser(), interval
        self._handler: Any = None  # the one that Ctrl-C had before
        self._is_interrupted = self._is_whole = False

    def on_fit_start(self, trainer: Any, module: Any) -> None:
        stoppers = [
            [getattr(each, name) for name in _STOPPER_SETTINGS]
            for each in trainer.early_stopping_callbacks
        ]
        limits = (
            trainer.max_epochs,
            trainer.max_steps,
            stoppers and [trainer.check_val_every_n_epoch, stoppers],
        )
        self._path = self._folder / run_name(module, limits) / _FILE
        saved = self._read() if trainer.is_global_zero else None
        with workers.joined(module._group):
            saved = workers.gather(saved)[0]
        self._written_at, self._next_write = 0, time.monotonic() + self._interval
        if saved is None:
            return
        module._restore(saved["module"])
        for stopper, state in zip(
            trainer.early_stopping_callbacks, saved["stoppers"], strict=False
        ):
            stopper.best_score, stopper.wait_count = state
        self._written_at = saved["step"]
        _count_from(trainer, saved["step"], module.steps_per_epoch)
        # Lightning skips a finished loop, and with it on_train_end.
        if saved["is_final"] or _is_at_limit(trainer, module):
            trainer.should_stop = True
            module.on_train_end()

    def on_train_start(self, trainer: pl.Trainer, module: Any) -> None:
        is_main = threading.current_thread() is threading.main_thread()
        if is_main and callable(signal.getsignal(signal.SIGINT)):
            self._handler = signal.signal(signal.SIGINT, self._interrupt_after_step)

    def on_train_batch_start(self, trainer: pl.Trainer, module: Any, *_: Any) -> None:
        self._is_whole = True
        if self._is_interrupted or time.monotonic() >= self._next_write:
            self._write(trainer, module)
        self._pass_on_interrupt()

    def on_train_end(self, trainer: pl.Trainer, module: Any) -> None:
        # A callback that stops a fit may be gone next time, and a time limit starts anew.
        stoppers = trainer.early_stopping_callbacks
        has_converged = trainer.should_stop and any(_has_fired(each, trainer) for each in stoppers)
        self._write(trainer, module, has_converged or not module._active)
        self._is_whole = False
        self._restore_handler()
        self._pass_on_interrupt()

    def on_exception(self, trainer: pl.Trainer, module: Any, exception: BaseException) -> None:
        self._restore_handler()
        if not self._is_whole or module._is_within_step:
            return
        # At an epoch's end, a stopper may not have seen that epoch yet.
        if trainer.global_step % module.steps_per_epoch or not trainer.early_stopping_callbacks:
            self._write(trainer, module, not module._active)

    def _read(self) -> Any:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        check_writable(self._path)
        remove_leftovers(self._path.parent)
        if not self._path.exists():
            self._warn_of_other_releases()
            return None
        try:
            return torch.load(self._path, map_location="cpu", weights_only=True)
        except (pickle.UnpicklingError, RuntimeError, EOFError, OSError):
            warnings.warn(f"{self._path} cannot be read, so the fit starts afresh.", stacklevel=1)
            return None

    def _warn_of_other_releases(self) -> None:
        runs = sorted(path.parent for path in self._folder.glob(f"*/{_FILE}"))
        if others := [r for r in runs if is_of_another_release(r.name, self._path.parent.name)]:
            warnings.warn(
                f"{others[0]} was written by another release of tabdet, which trained differently, "
                "so it cannot be resumed. It is left as it is, and this fit starts afresh.",
                stacklevel=1,
            )

    def _write(self, trainer: pl.Trainer, module: Any, is_final: bool = False) -> None:
        if not trainer.is_global_zero or (trainer.global_step == self._written_at and not is_final):
            return
        started = time.monotonic()
        state = {
            "step": trainer.global_step,
            "is_final": is_final,
            "module": module._state(),
            "stoppers": [
                (each.best_score, each.wait_count) for each in trainer.early_stopping_callbacks
            ],
        }
        with replacing(self._path) as temporary:
            torch.save(state, temporary)
            if not self._written_at:  # Better to learn of it now than after a crash.
                _check_loadable(temporary)
        self._written_at, self._next_write = trainer.global_step, started + self._interval

    def _interrupt_after_step(self, number: int, frame: Any) -> None:
        """A second Ctrl-C does not wait."""
        if self._is_interrupted:
            self._handler(number, frame)
        self._is_interrupted = True

    def _pass_on_interrupt(self) -> None:
        if self._is_interrupted:
            self._is_interrupted = False
            self._handler(signal.SIGINT, None)

    def _restore_handler(self) -> None:
        if self._handler is not None:
            signal.signal(signal.SIGINT, self._handler)


def _is_at_limit(trainer: pl.Trainer, module: Any) -> bool:
    limits = trainer.max_steps, (trainer.max_epochs or 0) * module.steps_per_epoch
    return any(0 < limit <= trainer.global_step for limit in limits)


def _has_fired(stopper: Any, trainer: pl.Trainer) -> bool:
    score = trainer.callback_metrics.get(stopper.monitor)
    bounds = (1, stopper.stopping_threshold), (-1, stopper.divergence_threshold)
    return stopper.wait_count >= max(stopper.patience, 1) or any(
        stopper.monitor_op(sign * score, sign * bound)
        for sign, bound in bounds
        if score is not None and bound is not None
    )


def _check_loadable(path: Path) -> None:
    try:
        torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise ValueError(
            "checkpoint_dir needs an optimiser and a scheduler whose state_dict holds only tensors "
            "and plain values."
        ) from error


def _count_from(trainer: Any, step: int, steps_per_epoch: int) -> None:
    """Lightning's limits, loggers and callbacks then count on from the first attempt."""
    loop = trainer.fit_loop
    for tracker in (loop.epoch_progress.current, loop.epoch_progress.total):
        tracker.ready = tracker.started = step // steps_per_epoch
        tracker.processed = tracker.completed = step // steps_per_epoch
    loop.epoch_loop.manual_optimization.optim_step_progress.total.completed = step
    loop.epoch_loop._batches_that_stepped = step
