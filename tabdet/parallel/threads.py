"""Threads for kernels. How work is shared among them never changes a result.

Kernels are serial and release the GIL. numba's own thread pools are not used, because each is
unsafe either after a fork or when two fits overlap.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache, partial
from itertools import islice
from typing import Any, TypeVar

import torch
from joblib import cpu_count

from tabdet.exact.compiler import use_kernels
from tabdet.parallel import workers

Item = TypeVar("Item")
Result = TypeVar("Result")

_budget: ContextVar[int | None] = ContextVar("tabdet_threads", default=None)
_failures: ContextVar[tuple[list[bool], ...]] = ContextVar("tabdet_failures", default=())
_pool: ThreadPoolExecutor
_first_process = os.getpid()
_n_cores = cache(cpu_count)  # It knows a container's CPU quota, which torch does not.


def _new_pool() -> None:
    global _pool
    # Threads start on demand. There is no real limit, as threads at a barrier must all be running.
    _pool = ThreadPoolExecutor(max_workers=2**16, thread_name_prefix="tabdet")
    if is_forked():  # torch would wait for ever for its parent's OpenMP threads.
        torch.set_num_threads(1)


def is_forked() -> bool:
    return os.getpid() != _first_process


_new_pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_new_pool)


def available(default: int | None = None) -> int:
    """Threads that the caller may use: by default torch's number, which joblib also sets."""
    return _budget.get() or min(default or torch.get_num_threads(), _n_cores())


def from_n_jobs(n_jobs: int | None) -> int | None:
    """scikit-learn's convention: -1 is all cores, -2 all but one."""
    return n_jobs if n_jobs is None or n_jobs > 0 else max(1, cpu_count() + 1 + n_jobs)


@contextmanager
def limited_to(n_threads: int | None) -> Iterator[None]:
    token = _budget.set(n_threads or _budget.get())
    try:
        yield
    finally:
        _budget.reset(token)


@contextmanager
def torch_on_one() -> Iterator[None]:
    """For many short operations. At the end of each, torch's threads spin until all have arrived,
    which on busy cores takes far longer than the work."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def run_together(
    task: Callable[[int], Any], size: int, abort: Callable[[], Any] = lambda: None
) -> None:
    """Call `task(0)` to `task(size - 1)` at the same time, sharing out the thread budget.

    If one fails or is interrupted, `abort` tells the others to return.
    """
    if size == 1:
        task(0)
        return
    share = max(1, available() // size)

    def run(rank: int) -> None:
        try:
            with limited_to(share):
                task(rank)
        except BaseException:
            abort()
            raise

    futures = []
    try:
        for rank in range(1, size):
            futures.append(_pool.submit(copy_context().run, run, rank))
        run(0)
        for future in futures:
            future.result()
    except BaseException:
        abort()
        wait(futures)
        raise


def over_ranges(task: Callable[[int, int], Result], length: int, grain: int) -> list[Result]:
    """Call `task(start, stop)` on consecutive ranges, each at least `grain` long."""
    if length < 2 * max(grain, 1):
        return [task(0, length)]
    size = min(available(), length // max(grain, 1))
    results: list[Any] = [None] * size

    def run(rank: int) -> None:
        results[rank] = task(length * rank // size, length * (rank + 1) // size)

    run_together(run, size)
    return results


def each(
    task: Callable[[Item], Result], items: Sequence[Item], device: torch.device
) -> list[Result]:
    """`[task(item) for item in items]`, side by side when the work is done by kernels."""
    # Plain torch has threads of its own, and workers must call collectives in one order.
    if len(items) < 2 or not use_kernels(device) or not workers.alone():
        return [task(item) for item in items]
    return side_by_side(task, items, available())


def side_by_side(task: Callable[[Item], Result], items: Sequence[Item], size: int) -> list[Result]:
    """Run up to `size` tasks at once. If one fails, the rest end before its error is raised."""
    results: list[Any] = [None] * len(items)
    waiting = iter(range(len(items)))  # Taking from it is atomic.
    failures: list[bool] = []

    def run(rank: int) -> None:
        token = _failures.set((*_failures.get(), failures))
        try:
            while not failures and (index := next(waiting, None)) is not None:
                results[index] = task(items[index])
        except CancelledError:
            if not failures:
                raise
        finally:
            _failures.reset(token)

    run_together(run, min(size, len(items)), abort=lambda: failures.append(True))
    return results


def one_behind(task: Callable[[Item], object], items: Iterator[Item]) -> None:
    """Call `task` on each item in turn, in another thread, while this one makes the next."""
    current = list(islice(items, 1))
    while current:
        following: list[Item] = []
        steps = partial(following.extend, islice(items, 1)), partial(task, current[0])
        size = min(2, available())
        run_together(partial(_call_share, steps, size), size)
        current = following


def _call_share(calls: Sequence[Callable[[], object]], size: int, rank: int) -> None:
    for call in calls[rank::size]:
        call()


def stop_if_abandoned() -> None:
    """Long tasks call this often, since only the main thread ever sees Ctrl-C."""
    if any(_failures.get()):
        raise CancelledError
