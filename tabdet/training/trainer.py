"""The Lightning `Trainer` that every model trains on."""

from __future__ import annotations

import signal
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import lightning.pytorch as pl
import torch
from lightning.pytorch.callbacks import Checkpoint, ProgressBar, Timer
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import ParallelStrategy
from lightning.pytorch.utilities.exceptions import SIGTERMException

from tabdet.exact import threads
from tabdet.training import process
from tabdet.training.module import TableModule
from tabdet.training.progress import OneBar

DEFAULTS: dict[str, Any] = {
    "accelerator": "cpu",
    "devices": 1,
    "logger": False,
    "enable_model_summary": False,
    "num_sanity_val_steps": 0,
    "use_distributed_sampler": False,
}
_AVERAGING_CALLBACKS = {"StochasticWeightAveraging", "WeightAveraging"}


class Trainer(pl.Trainer):
    """A Lightning `Trainer` that is deterministic and quiet, and leaves the process as it was.

    It takes all of Lightning's arguments, but by default runs on the CPU and writes no file.

    Args:
        n_jobs: threads. None takes torch's number, and -1 all cores.
        seed: for the global generators and loader workers while your own modules or callbacks
            run. tabdet's models do not use those: their seed is `random_state`.
    """

    def __init__(self, *, n_jobs: int | None = None, seed: int = 0, **arguments: Any) -> None:
        given = arguments.pop("callbacks", None) or []
        callbacks = [given] if isinstance(given, pl.Callback) else list(given)
        self._runs_user_code, self._seed = bool(callbacks), seed
        self._n_threads = threads.from_n_jobs(n_jobs)
        has_bar = any(isinstance(callback, ProgressBar) for callback in callbacks)
        arguments["enable_progress_bar"] = has_bar or arguments.get("enable_progress_bar", True)
        if arguments["enable_progress_bar"] and not has_bar:
            callbacks.append(OneBar())
        arguments.setdefault(
            "enable_checkpointing", any(isinstance(callback, Checkpoint) for callback in callbacks)
        )
        if arguments.pop("deterministic", None) is False:
            raise ValueError("tabdet.Trainer is always deterministic.")
        # Without this, a fit inside a SLURM or MPI job would take that job's tasks for its own.
        arguments.setdefault("plugins", [LightningEnvironment()])
        with process.quiet_and_deterministic():
            super().__init__(callbacks=callbacks, **DEFAULTS | arguments)

    def fit(self, model: pl.LightningModule, *args: Any, **kwargs: Any) -> None:
        if isinstance(model, TableModule):
            self._refuse_what_changes_bits(kwargs.get("ckpt_path"))
            if not self._runs_user_code and not self.loggers:
                self.limit_val_batches = 0  # That loop only reports, and nobody listens.
            for stopper in self.early_stopping_callbacks:  # It must not recall an earlier fit.
                best = torch.tensor(torch.inf if stopper.mode == "min" else -torch.inf)
                stopper.best_score, stopper.wait_count, stopper.stopped_epoch = best, 0, 0
            if self.max_epochs is None:  # The module knows when it is done.
                self.fit_loop.max_epochs = -1
        with self._running(model):
            try:
                super().fit(model, *args, **kwargs)
            except SIGTERMException:  # Lightning's own would exit with status 0.
                raise SystemExit(128 + signal.SIGTERM) from None
            except (SystemExit, ValueError) as error:
                # Lightning turns Ctrl-C into an exit, or off the main thread trips over it.
                if isinstance(error.__context__, KeyboardInterrupt):
                    raise error.__context__ from None
                raise

    @contextmanager
    def _running(self, model: pl.LightningModule) -> Iterator[None]:
        with ExitStack() as scope:
            torch_threads = scope.enter_context(process.quiet_and_deterministic())
            n_threads = self._n_threads or threads.available(torch_threads)
            scope.enter_context(threads.limited_to(n_threads))
            # Between its operations torch's idle threads spin, on cores that the kernels need.
            on_kernels = isinstance(model, TableModule) and model.runs_on_kernels(
                self.strategy.root_device
            )
            scope.callback(torch.set_num_threads, torch_threads)
            torch.set_num_threads(1 if on_kernels else n_threads)
            scope.enter_context(torch.inference_mode(False))
            scope.enter_context(torch.enable_grad())
            if self._runs_user_code or not isinstance(model, TableModule):
                scope.enter_context(process.restoring_generators())
                pl.seed_everything(self._seed % 2**32, workers=True, verbose=False)
            yield

    def _refuse_what_changes_bits(self, checkpoint: Any) -> None:
        """Lightning itself refuses gradient clipping and accumulation for these modules."""
        if self.precision != "32-true":
            raise ValueError(
                f"precision={self.precision!r} is not supported: tabdet's models choose their own "
                'number formats. For a float32 network, pass arithmetic="native".'
            )
        if isinstance(self.strategy, ParallelStrategy):
            raise ValueError(
                "tabdet's models train on one device: pass devices=1, and no strategy."
            )
        if 0 in (self.max_epochs, self.max_steps, self.limit_train_batches):
            raise ValueError("The trainer's limits allow no step, so there would be no model.")
        if self.global_step:
            raise ValueError("This Trainer has counted the steps of another fit: make a new one.")
        if self.min_epochs or self.min_steps:
            raise ValueError(
                "min_epochs and min_steps are not supported: set the model's patience."
            )
        if checkpoint is not None:
            raise ValueError("tabdet's models cannot resume from a ckpt_path. Use a warm start.")
        for callback in self.callbacks:  # type: ignore[attr-defined]
            if _AVERAGING_CALLBACKS & {kind.__name__ for kind in type(callback).__mro__}:
                raise ValueError(
                    f"{type(callback).__name__} is not supported: its averages differ between "
                    "machines. TabNet already keeps an exact moving average of its weights."
                )
            if isinstance(callback, Timer) and callback.time_remaining() is not None:
                warnings.warn(
                    "With max_time, the model depends on the speed of the machine.", stacklevel=3
                )
