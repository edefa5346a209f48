"""State that is global to the process: what a run changes, and how it is put back."""

from __future__ import annotations

import logging
import os
import random
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from lightning.pytorch.utilities.warnings import PossibleUserWarning

from tabdet.exact.scatters import lock

T = TypeVar("T")


class _Shared(Generic[T]):
    """A context that the first run to start enters and the last to end leaves."""

    def __init__(self, context: Callable[[], Iterator[T]]) -> None:
        self._context, self._stack, self._n_runs = contextmanager(context), ExitStack(), 0

    @contextmanager
    def __call__(self) -> Iterator[T]:
        with lock:
            if not self._n_runs:
                self._value = self._stack.enter_context(self._context())
            self._n_runs += 1
        try:
            yield self._value
        finally:
            with lock:
                self._n_runs -= 1
                if not self._n_runs:
                    self._stack.close()


@_Shared
def quiet_and_deterministic() -> Iterator[int]:
    """Gives the number of threads that torch had before."""
    with ExitStack() as undo:
        _restore_later(undo, "CUBLAS_WORKSPACE_CONFIG", "CUDA_DEVICE_ORDER")
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        undo.callback(
            torch.use_deterministic_algorithms,
            torch.are_deterministic_algorithms_enabled(),
            warn_only=torch.is_deterministic_algorithms_warn_only_enabled(),
        )
        torch.use_deterministic_algorithms(True)
        # That mode would also fill every `torch.empty` with NaN.
        for owner, flag in (
            (torch.utils.deterministic, "fill_uninitialized_memory"),
            (torch.backends.cudnn, "benchmark"),
        ):
            undo.callback(setattr, owner, flag, getattr(owner, flag))
            setattr(owner, flag, False)
        for logger in map(logging.getLogger, ("lightning.pytorch", "lightning.fabric")):
            undo.callback(logger.setLevel, logger.level)
            logger.setLevel(max(logger.level, logging.WARNING))  # Banners and tips are INFO.
        _ignore_lightning_hints(undo)
        yield torch.get_num_threads()


@_Shared
def restoring_generators() -> Iterator[None]:
    with ExitStack() as undo:
        _restore_later(undo, "PL_GLOBAL_SEED", "PL_SEED_WORKERS")
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())
        undo.callback(torch.set_rng_state, torch.get_rng_state())
        if states := _if_cuda_works(torch.cuda.get_rng_state_all):
            undo.callback(_if_cuda_works, torch.cuda.set_rng_state_all, states)
        yield


def seed_generators(seed: int) -> None:
    """`seed_everything` would also overwrite CUDA's queued seed, which cannot be restored."""
    os.environ.update(PL_GLOBAL_SEED=str(seed), PL_SEED_WORKERS="1")
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    _if_cuda_works(torch.cuda.manual_seed_all, seed)


def _if_cuda_works(function: Callable[..., T], *arguments: Any) -> T | None:
    """A fit on the CPU must neither start CUDA, nor fail because a GPU has."""
    with suppress(RuntimeError):
        if torch.cuda.is_initialized():
            return function(*arguments)
    return None


def _restore_later(undo: ExitStack, *variables: str) -> None:
    for name in variables:
        undo.callback(os.environ.update, {name: os.environ[name]} if name in os.environ else {})
        undo.callback(os.environ.pop, name, None)


def _ignore_lightning_hints(undo: ExitStack) -> None:
    """Not `catch_warnings`, which would also undo what other threads do meanwhile."""
    before = list(warnings.filters)
    warnings.filterwarnings("ignore", category=PossibleUserWarning)
    warnings.filterwarnings("ignore", message=".*LeafSpec", category=FutureWarning)
    warnings.filterwarnings("ignore", message="Using ModelCheckpoint with manual optimization")
    added = [each for each in warnings.filters if each not in before]

    def remove_added() -> None:
        filters: Any = warnings.filters
        filters[:] = [each for each in filters if each not in added]

    undo.callback(remove_added)
