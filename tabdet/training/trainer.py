"""The Lightning `Trainer` that every model trains on."""

from __future__ import annotations

import os
import signal
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from os import PathLike
from typing import Any

import lightning.pytorch as pl
import torch
from lightning.pytorch.callbacks import Checkpoint, ProgressBar, Timer
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import ParallelStrategy
from lightning.pytorch.utilities.exceptions import SIGTERMException

from tabdet import internals, progress
from tabdet.exact.devices import check_device
from tabdet.exact.scatters import running_user_code
from tabdet.learning.prepare import Hardware
from tabdet.parallel import threads, workers
from tabdet.parallel.process_group import ProcessGroup
from tabdet.settings import CHECKPOINT_INTERVAL
from tabdet.training import global_state
from tabdet.training.adapter import LearnerModule
from tabdet.training.checkpoint import Checkpoints
from tabdet.training.data import TableDataModule
from tabdet.training.gpu_errors import is_gpu_failure, raising_first_error
from tabdet.training.progress import OneBar, announcing_compilation
from tabdet.training.signals import Signals, restoring_handlers
from tabdet.training.strategy import Workers, check_same_arguments, with_strategy

DEFAULTS: dict[str, Any] = {
    "accelerator": "cpu",
    "devices": 1,
    "logger": False,
    "enable_model_summary": False,
    "num_sanity_val_steps": 0,
    "use_distributed_sampler": False,
}
_AVERAGING_CALLBACKS = {"StochasticWeightAveraging", "WeightAveraging"}


class Trainer(internals.WithoutCudaGenerators, pl.Trainer):
    """A Lightning `Trainer` that is deterministic and quiet, and leaves the process as it was.

    Use it to train tabdet's modules with Lightning's own arguments, or a module of your own. By
    default it runs on the CPU and writes no file.

    Parameters
    ----------
    n_jobs : int, default=None
        The threads for each worker process. None shares torch's number of threads among the
        workers, and -1 uses all cores.
    seed : int, default=0
        The seed of the global random generators and of loader workers, while your own modules or
        callbacks run. tabdet's models do not use those: their seed is `random_state`.
    checkpoint_dir : str or path, default=None
        A folder in which tabdet's models write checkpoints, and resume from the last one.
    checkpoint_interval : float, default=60.0
        The seconds between checkpoints.
    **arguments
        Those of Lightning's `Trainer`, such as `max_epochs`, `devices`, `callbacks` and `logger`.

    Examples
    --------
    >>> import tabdet
    >>> from sklearn.datasets import load_diabetes
    >>> data = tabdet.TableDataModule(*load_diabetes(return_X_y=True))
    >>> module = tabdet.TabNetModule("regression", n_members=1)
    >>> trainer = tabdet.Trainer(max_epochs=3)
    >>> trainer.fit(module, datamodule=data)
    >>> trainer.current_epoch
    3
    """

    def __init__(
        self,
        *,
        n_jobs: int | None = None,
        seed: int = 0,
        checkpoint_dir: str | PathLike[str] | None = None,
        checkpoint_interval: float = CHECKPOINT_INTERVAL,
        **arguments: Any,
    ) -> None:
        given = arguments.pop("callbacks", None) or []
        callbacks = [given] if isinstance(given, pl.Callback) else list(given)
        self._has_callbacks, self._seed = bool(callbacks), seed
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
        self._checkpoint_dir, self._checkpoint_interval = checkpoint_dir, checkpoint_interval
        # MPS has no float64. The fit runs on the CPU, and only a network's native passes on MPS.
        self._float32_device = None
        if arguments.get("accelerator") == "mps":
            self._float32_device, arguments["accelerator"] = torch.device("mps"), "cpu"
        with global_state.quiet_and_deterministic():
            super().__init__(callbacks=callbacks, **with_strategy(DEFAULTS | arguments))

    def fit(self, model: pl.LightningModule, *args: Any, **kwargs: Any) -> None:
        """Train a module. Each fit of one of tabdet's modules needs a new `Trainer`.

        Parameters
        ----------
        model : LightningModule
            One of tabdet's modules, or your own.
        *args, **kwargs
            As for Lightning's `Trainer.fit`. tabdet's modules need a `TableDataModule` as
            `datamodule`, and take no `ckpt_path`.
        """
        if isinstance(model, LearnerModule):
            self._refuse_what_changes_bits(model, kwargs.get("ckpt_path"))
            check_device(self.strategy.root_device)
            internals.keep_cuda_cache(self)
            if not self._has_callbacks and not self.loggers:
                self.limit_val_batches = 0  # That loop only reports, and nobody listens.
            for stopper in self.early_stopping_callbacks:  # It must not recall an earlier fit.
                best = torch.tensor(torch.inf if stopper.mode == "min" else -torch.inf)
                stopper.best_score, stopper.wait_count, stopper.stopped_epoch = best, 0, 0
            if self.max_epochs is None:  # The module knows when it is done.
                self.fit_loop.max_epochs = -1
        elif self._float32_device:
            raise ValueError("To train a module of your own on MPS, use Lightning's Trainer.")
        elif isinstance(self.strategy, Workers) or self._checkpoint_dir is not None:
            raise ValueError(
                'For a module of your own, several devices need a strategy such as "ddp", and '
                "checkpoints need Lightning's ModelCheckpoint."
            )
        data = kwargs.get("datamodule") or next(iter(args), None)
        is_a_shard = getattr(data, "sharded", False) and os.environ.get("WORLD_SIZE", "1") != "1"
        if is_a_shard and not isinstance(self.strategy, Workers):
            raise ValueError("sharded=True needs n_workers, or devices, to count all processes.")
        with raising_first_error(), ExitStack() as scope:
            n_threads, group = scope.enter_context(self._running(model)), None
            scope.enter_context(workers.joined(None))
            if isinstance(self.strategy, Workers):
                group, share = scope.enter_context(self._in_group(model, data, n_threads))
                args, kwargs = (), {"datamodule": share}
            is_ours = isinstance(model, LearnerModule)
            scope.enter_context(self._attached(model, group) if is_ours else restoring_handlers())
            try:
                super().fit(model, *args, **kwargs)
            except SIGTERMException:  # Lightning's own would exit with status 0.
                raise SystemExit(128 + signal.SIGTERM) from None
            except (SystemExit, ValueError) as error:
                # Lightning turns Ctrl-C into an exit, or off the main thread into a ValueError.
                if isinstance(error.__context__, KeyboardInterrupt):
                    raise error.__context__ from None
                raise

    @contextmanager
    def _attached(self, module: Any, group: ProcessGroup | None) -> Iterator[None]:
        """Gives one of tabdet's modules the workers, checkpoints and signals of this fit."""
        folder, interval = self._checkpoint_dir, self._checkpoint_interval
        checkpoints = None if folder is None else Checkpoints(self, folder, interval)
        module._hardware = Hardware(self.strategy.root_device, group, self._float32_device)
        saves = checkpoints is not None or bool(self.checkpoint_callbacks)
        module._checkpoints, module._signals = checkpoints, Signals(saves)
        with module._signals.handled():
            try:
                yield
            except BaseException as error:
                try:
                    if checkpoints is not None:
                        checkpoints.after_error()
                finally:
                    if is_gpu_failure(error):  # The CPU must not take over in spite of a signal.
                        module._signals.between_steps()
                raise
            finally:
                module._hardware = Hardware()
                module._checkpoints = module._signals = module._fit = module._snapshot = None

    @contextmanager
    def _in_group(self, model: Any, data: Any, n_threads: int) -> Iterator[tuple[Any, Any]]:
        """Gives the group of workers, and this one's data."""
        assert isinstance(self.strategy, Workers)
        if not isinstance(data, TableDataModule):
            raise ValueError(f"Train a {type(model).__name__} with a TableDataModule.")
        if data.sharded and not model.shards_rows:
            raise ValueError("Only boosting can shard rows. For this model, sharded must be False.")
        if self.progress_bar_callback and not self.is_global_zero:
            self.progress_bar_callback.disable()
        train = partial(_train_as_worker, model, n_threads, self._checkpoint_dir)
        with self.strategy.launched(data, model.shards_rows, train) as (group, share):
            check_same_arguments(group, model._recipe, data, self._checkpoint_dir is not None)
            with workers.joined(group if model.shards_rows else None):
                yield group, share

    @contextmanager
    def _running(self, model: pl.LightningModule) -> Iterator[int]:
        """Gives the number of threads."""
        with ExitStack() as scope:
            if self._runs_user_code(model):
                scope.enter_context(running_user_code())
            torch_threads = scope.enter_context(global_state.quiet_and_deterministic())
            n_local = getattr(self.strategy, "n_local_workers", 1)
            n_threads = self._n_threads or max(1, threads.available(torch_threads) // n_local)
            scope.enter_context(threads.limited_to(n_threads))
            # Between its operations torch's idle threads spin, on cores that the kernels need.
            device = self.strategy.root_device
            on_kernels = isinstance(model, LearnerModule) and model.runs_on_kernels(device)
            scope.callback(torch.set_num_threads, torch_threads)
            torch.set_num_threads(1 if on_kernels or threads.is_forked() else n_threads)
            if device.type == "cuda":  # Lightning leaves it the current one.
                scope.enter_context(torch.cuda.device(device))
            if isinstance(self.progress_bar_callback, ProgressBar) and self.is_global_zero:
                scope.enter_context(announcing_compilation())
            if isinstance(self.progress_bar_callback, OneBar) and self.is_global_zero:
                scope.enter_context(progress.shown_by(self.progress_bar_callback.show))
            scope.enter_context(torch.inference_mode(False))
            scope.enter_context(torch.enable_grad())
            if self._has_callbacks or not isinstance(model, LearnerModule):
                scope.enter_context(global_state.restoring_generators())
                global_state.seed_generators(self._seed % 2**32)
            yield n_threads

    def _runs_user_code(self, model: Any) -> bool:
        is_ours = isinstance(model, LearnerModule) and model.__module__.startswith("tabdet.")
        is_watched = self._has_callbacks or bool(self.loggers)
        return is_watched or not is_ours or model._recipe.has_functions

    def _refuse_what_changes_bits(self, model: LearnerModule, checkpoint: Any) -> None:
        """Lightning itself refuses gradient clipping and accumulation for these modules."""
        settings, resumes = model._recipe.settings, self._checkpoint_dir is not None
        if self.precision != "32-true":
            raise ValueError(
                f"precision={self.precision!r} is not supported: tabdet's models choose their own "
                'number formats. For a float32 network, pass arithmetic="native".'
            )
        if self._float32_device and getattr(settings, "arithmetic", None) != "native":
            raise ValueError('MPS has no float64: it trains only a TabNet of arithmetic="native".')
        if isinstance(self.strategy, ParallelStrategy):
            raise ValueError("Lightning's strategies average floats: pass devices and no strategy.")
        if resumes and settings.random_state is None:
            raise ValueError("checkpoint_dir needs a random_state, or each fit would be a new run.")
        if resumes and (self.limit_train_batches != 1.0 or self.val_check_interval != 1.0):
            raise ValueError("checkpoint_dir takes no limit_train_batches or val_check_interval.")
        if 0 in (self.max_epochs, self.max_steps, self.limit_train_batches):
            raise ValueError("The trainer's limits allow no step, so there would be no model.")
        if self.global_step:
            raise ValueError("This Trainer has counted the steps of another fit: make a new one.")
        if self.min_epochs or self.min_steps:
            raise ValueError("min_epochs and min_steps are not supported: set patience instead.")
        if checkpoint is not None:
            raise ValueError("tabdet's models resume from a checkpoint_dir, not from a ckpt_path.")
        for callback in self.callbacks:  # type: ignore[attr-defined]
            if _AVERAGING_CALLBACKS & {kind.__name__ for kind in type(callback).__mro__}:
                raise ValueError(
                    f"{type(callback).__name__} is not supported: its averages differ between "
                    "machines. TabNet and soft forests keep an exact average of their own."
                )
            if "'train_time_interval': datetime" in callback.state_key:
                warnings.warn(
                    "Use every_n_epochs: train_time_interval saves no file.", stacklevel=3
                )
            if isinstance(callback, Timer) and callback.time_remaining() is not None:
                warnings.warn(
                    "With max_time, the model depends on the speed of the machine.", stacklevel=3
                )


def _train_as_worker(
    module: Any, n_jobs: int, checkpoint_dir: Any, device: torch.device, data: Any, group: Any
) -> None:
    """What a worker that the fit has launched runs."""
    options = {"n_jobs": n_jobs, "checkpoint_dir": checkpoint_dir, "enable_progress_bar": False}
    Trainer(strategy=Workers([device], group=group), **options).fit(module, datamodule=data)
