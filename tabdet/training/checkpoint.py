"""Checkpoints from which a fit goes on to the very model of an unbroken run.

They hold nothing about rows, devices or workers, so any of these may differ on the next attempt.
"""

from __future__ import annotations

import errno
import io
import sys
import time
import warnings
import zipfile
from os import PathLike
from pathlib import Path
from typing import Any

import lightning.pytorch as pl
import torch
from torch.serialization import get_unsafe_globals_in_checkpoint

from tabdet import atomic
from tabdet.internals import checks_at_epoch_end
from tabdet.learning.ensemble_learner import EnsembleLearner
from tabdet.stages import Fit
from tabdet.training.run_name import run_name

_FILE = "last.ckpt"
_STOPPER_SETTINGS = "monitor mode min_delta patience stopping_threshold divergence_threshold"


class Checkpoints:
    """Reads and writes between steps, when the state is whole. Only rank 0 touches the disk."""

    def __init__(self, trainer: pl.Trainer, folder: str | PathLike[str], interval: float) -> None:
        self._trainer, self._folder, self._interval = trainer, Path(folder).expanduser(), interval
        self._stoppers: list[Any] = trainer.early_stopping_callbacks
        self._fit: Fit | None = None  # None while nothing is to be written
        self._has_warned = self._is_checked = False

    def resume(self, fit: Fit) -> None:
        """Load this run's last checkpoint, if it has one."""
        trainer, group = self._trainer, fit.setup.hardware.group
        stoppers = [
            [checks_at_epoch_end(each), *(getattr(each, n) for n in _STOPPER_SETTINGS.split())]
            for each in self._stoppers
        ]
        limits = [trainer.max_epochs, trainer.max_steps]
        limits += [stoppers, trainer.check_val_every_n_epoch] if stoppers else []  # type: ignore[list-item]
        self._path = self._folder / run_name(fit.setup, limits) / _FILE  # Only rank 0 uses it.
        saved = self._read(fit) if trainer.is_global_zero else None
        saved = saved if group is None else group.gather(saved)[0]
        if saved is not None:
            fit.load_state_dict(saved["fit"])
            for stopper, state in zip(self._stoppers, saved["stoppers"], strict=False):
                stopper.best_score, stopper.wait_count = state
        if saved is not None and trainer.is_global_zero:
            last: Any = fit.current
            where = "its end" if saved["is_final"] else f"step {last.n_steps} of the {last.stage}"
            print(f"tabdet: resuming the fit at {where}, from {self._source}.", file=sys.stderr)
        self._written_at, self._next_write = fit.n_steps, time.monotonic() + self._interval
        if trainer.is_global_zero and not (saved and saved["is_final"]):
            self._fit = fit

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._next_write

    def write(self) -> None:
        if (fit := self._fit) is None or not fit.is_whole or fit.n_steps == self._written_at:
            return
        self._written_at, self._next_write = fit.n_steps, time.monotonic() + self._interval
        state = {"step": fit.main.n_steps if fit.main else 0, "is_final": fit.is_done}
        stoppers = [(each.best_score, each.wait_count) for each in self._stoppers]
        torch.save(state | {"fit": fit.state_dict(), "stoppers": stoppers}, content := io.BytesIO())
        if state["step"] and not self._is_checked:  # Better to learn of it now than after a crash.
            if get_unsafe_globals_in_checkpoint(io.BytesIO(content.getvalue())):
                raise ValueError(
                    "checkpoint_dir needs an optimiser and a scheduler whose state_dict holds only "
                    "tensors and plain values."
                )
            self._is_checked = True
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with atomic.replacing(self._path) as temporary:
                temporary.write_bytes(content.getbuffer())
            atomic.discard(atomic.aside(self._path))
        except atomic.SavedAside:
            pass  # `_read` looks there too.
        except OSError as error:
            self._warn_of_disk(error)

    def before_stop(self) -> None:
        """The stop is saved only if a rerun would stop here too. After a user's callback or a time
        limit, the last checkpoint is the state before the stop."""
        trainer, main = self._trainer, self._fit and self._fit.main
        has_fired = trainer.should_stop and any(_has_fired(s, trainer) for s in self._stoppers)
        if main and not (main.is_done or is_at_limit(trainer, main) or has_fired):
            self.close()

    def after_error(self) -> None:
        """Write, but not at an epoch's end if resuming there would skip `EarlyStopping`'s check."""
        main = self._fit and self._fit.main
        is_unsure = main and not main.is_stopped and main.n_steps % main.steps_per_epoch == 0
        if not (is_unsure and self._stoppers):
            self.write()

    def close(self) -> None:
        self.write()
        self._fit = None

    def _read(self, fit: Fit) -> Any:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            atomic.check_creatable(self._path)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            self._warn_of_disk(error)
        atomic.remove_leftovers(self._path.parent)
        found = [path for path in (atomic.aside(self._path), self._path) if path.exists()]
        if not found:
            self._tell_of_other_runs(fit)
            return None
        self._source = path = max(found, key=lambda each: each.stat().st_mtime_ns)
        try:
            file = atomic.patiently(lambda: path.open("rb"))
        except PermissionError:  # To start afresh would overwrite its progress.
            raise PermissionError(f"Cannot read {path}: {atomic.IN_USE}.") from None
        try:
            with file, zipfile.ZipFile(file) as archive:
                if archive.testzip() is not None:  # torch does not check its own checksums.
                    raise zipfile.BadZipFile
                file.seek(0)
                return torch.load(file, map_location="cpu", weights_only=True)
        except Exception:  # Damaged bytes can raise anything.
            warnings.warn(f"{path} is damaged, so the fit starts afresh.", stacklevel=1)
            return None

    def _tell_of_other_runs(self, fit: Fit) -> None:
        family, release, _ = self._path.parent.name.rsplit("-", 2)
        runs = sorted(path.parent for path in self._folder.glob(f"*/{_FILE}"))
        alike = [run for run in runs if run.name.startswith(f"{family}-")]
        message = (
            f"{self._folder} holds only checkpoints of other runs, whose data, settings or model "
            "differ. They are left as they are, and this fit starts afresh."
        )
        if older := [run for run in alike if not run.name.startswith(f"{family}-{release}-")]:
            message = (
                f"{older[0]} was written by another release of tabdet, which trained differently, "
                "so it cannot be resumed. It is left as it is, and this fit starts afresh."
            )
        if alike:
            warnings.warn(message, stacklevel=1)
        elif runs and fit.setup.recipe.pretrained is None:  # Its pretraining may have run here.
            print(f"tabdet: {message}", file=sys.stderr)

    def _warn_of_disk(self, error: OSError) -> None:
        if not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"No checkpoint can be written in {self._folder} ({error.strerror or error}). The "
                "fit goes on, but a crash would lose its progress since the last one.",
                stacklevel=1,
            )


def is_at_limit(trainer: pl.Trainer, main: EnsembleLearner) -> bool:
    limits = trainer.max_steps, (trainer.max_epochs or 0) * main.steps_per_epoch
    return any(0 < limit <= main.n_steps for limit in limits)


def _has_fired(stopper: Any, trainer: pl.Trainer) -> bool:
    score = trainer.callback_metrics.get(stopper.monitor)
    bounds = (1, stopper.stopping_threshold), (-1, stopper.divergence_threshold)
    return stopper.wait_count >= max(stopper.patience, 1) or any(
        stopper.monitor_op(sign * score, sign * bound)
        for sign, bound in bounds
        if score is not None and bound is not None
    )
