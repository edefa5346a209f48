"""Every use of a private part of numba, torch, Lightning or scikit-learn.

An upgrade may break any of these. `tests/test_internals.py` has a test for each, which names it.
"""

from __future__ import annotations

import copy
import hashlib
import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from importlib import import_module
from itertools import compress
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from numba.core import caching, cgutils, codegen, config, serialize
from numba.cpython.unsafe import numbers
from torch import nn

# Kernels allocate nothing, so they do without reference counts, which threads would fight over.
NO_REFERENCE_COUNTS: dict[str, Any] = {"_nrt": False}
trailing_zeros: Any = numbers.trailing_zeros
llvm_utils: Any = cgutils


def cpu_features() -> str:
    """Those that numba compiles for, such as "+avx2,-avx512f"."""
    chosen = vars(config)["CPU_FEATURES"]
    return codegen.get_host_cpu_features() if chosen is None else chosen


def cache_on_disk(dispatcher: Any) -> None:
    """As `cache=True`, but a cache that is damaged or cannot be written only costs a compile."""
    with suppress(RuntimeError, OSError):  # No folder is writable.
        dispatcher._cache = _KernelCache(dispatcher.py_func)


class _KernelCache(caching.FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file.__class__ = _CheckedFiles

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):
            super().save_overload(signature, compiled)


class _CheckedFiles(caching.IndexDataCacheFile):
    """Machine code is saved with a checksum, as damaged code could crash or give other bits."""

    def save(self, key: Any, data: Any) -> None:
        content = serialize.dumps((key, data))
        super().save(key, (hashlib.sha256(content).digest(), content))

    def load(self, key: Any) -> Any:
        with suppress(Exception):  # Unpickling damaged bytes can raise anything.
            checksum, content = super().load(key)
            if hashlib.sha256(content).digest() == checksum:
                saved_key, data = pickle.loads(content)
                return data if saved_key == key else None
        return None

    def _load_index(self) -> Any:
        with suppress(Exception):
            return dict(super()._load_index())
        return {}


def buffers_of(module: nn.Module) -> dict[str, Any]:
    """By name. Reading them as attributes would take much of one row's prediction time."""
    return module._buffers


def import_torch_compiler() -> None:
    """Do now what torch's first optimiser would do, as it sets environment variables."""
    import_module("torch._dynamo")


@contextmanager
def recording_gradients() -> Iterator[None]:
    """As `torch.enable_grad`, within an operator, where the dispatcher has turned autograd off."""
    keys, guard = torch._C.DispatchKey, vars(torch._C)["_SetExcludeDispatchKeyGuard"]
    autograd, views = keys.AutogradFunctionality, keys.ADInplaceOrView
    with guard(autograd, False), guard(views, False), torch.enable_grad():
        yield


def backward_without_engine(outputs: Any, gradient: torch.Tensor) -> bool:
    """`outputs.backward(gradient)`, if they come straight from one `autograd.Function` whose
    inputs are leaves, and these have no hooks or gradients. Says whether that was so."""
    node = outputs.grad_fn
    edges = [edge for edge, _ in node.next_functions if edge is not None]
    leaves: list[Any] = [getattr(edge, "variable", None) for edge in edges]
    if not isinstance(node, torch.autograd.function.BackwardCFunction) or any(
        leaf is None
        or leaf.grad is not None
        or leaf._backward_hooks
        or leaf._post_accumulate_grad_hooks
        for leaf in leaves
    ):
        return False
    with torch.no_grad():
        wanted = compress(node.apply(gradient), node.needs_input_grad)
        for leaf, own in zip(leaves, wanted, strict=True):
            leaf.grad = own.contiguous()
    return True


def skip_profiler(step: Any) -> Any:
    """Keep torch from wrapping an optimiser's `step`, which costs time at every call."""
    step.hooked = True
    return step


def backend(kind: str, store: Any, rank: int, size: int, wait: timedelta, host: str) -> Any:
    """A "gloo" or "nccl" group that leaves torch's default group alone. gloo listens on `host`."""
    group: Any = dist.ProcessGroupGloo if kind == "gloo" else dist.ProcessGroupNCCL
    options = group._Options() if kind == "gloo" else group.Options()
    options._timeout = wait
    if kind == "gloo":
        options._devices = [group.create_device(host)]
    return group(store, rank, size, options)


def count_steps_from(trainer: Any, step: int, steps_per_epoch: int) -> None:
    """Set a Lightning trainer's counters, so that limits and loggers go on from an earlier run."""
    loop, epoch = trainer.fit_loop, step // steps_per_epoch
    for tracker in (loop.epoch_progress.current, loop.epoch_progress.total):
        tracker.ready = tracker.started = tracker.processed = tracker.completed = epoch
    loop.epoch_loop.manual_optimization.optim_step_progress.total.completed = step
    loop.epoch_loop._batches_that_stepped = step


def keep_cuda_cache(trainer: Any) -> None:
    """For a Lightning trainer that loads no checkpoint. It would still empty CUDA's cache, as if it
    had loaded one, which fails even a fit on the CPU once a GPU is broken."""
    trainer._checkpoint_connector.resume_end = lambda: None


def checks_at_epoch_end(early_stopping: Any) -> bool | None:
    """The argument `check_on_train_epoch_end` of a Lightning `EarlyStopping`."""
    return early_stopping._check_on_train_epoch_end


class ScorerParts(NamedTuple):
    function: Any
    options: dict[str, Any]  # its keyword arguments
    methods: tuple[str, ...]  # of an estimator, whose result it may take
    factor: int  # on its result


def scorer_parts(scorer: Any) -> ScorerParts | None:
    """Of what `make_scorer` returns. None for anything else."""
    if not hasattr(scorer, "_score_func"):
        return None
    methods = scorer._response_method
    methods = (methods,) if isinstance(methods, str) else tuple(methods)
    return ScorerParts(scorer._score_func, scorer._kwargs, methods, scorer._sign)


def with_scorer_options(scorer: Any, **options: Any) -> Any:
    """A copy of what `make_scorer` returns, with more keyword arguments for its function."""
    scorer = copy.copy(scorer)
    scorer._kwargs = scorer._kwargs | options
    return scorer


class WithoutCudaGenerators:
    """For a Lightning `Trainer`, which starts CUDA to save its generators even on the CPU."""

    def _run_stage(self: Any) -> Any:
        if not self.training or self.strategy.root_device.type == "cuda":
            return super()._run_stage()  # type: ignore[misc]
        self.strategy.barrier("run-stage")
        self.lightning_module.zero_grad()
        with import_module("lightning.pytorch.utilities.seed").isolate_rng(include_cuda=False):
            self._run_sanity_check()
        with torch.autograd.set_detect_anomaly(self._detect_anomaly):
            return self.fit_loop.run()


class WithoutInstantiators:
    """For a `LightningCLI` whose "model" is no LightningModule, and so has no hyperparameters."""

    def _add_instantiators(self) -> None:
        pass
