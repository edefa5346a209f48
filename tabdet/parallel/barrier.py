"""Spinning barriers, for threads or processes that synchronise too often to sleep."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np
from numba import types

from tabdet.exact.compiler import intrinsic, kernel, routine

_ARRIVALS, _ABORTED = 0, 1
_SPINS_BEFORE_YIELDING = 2000
_yield_core = types.ExternalFunction(
    "SwitchToThread" if sys.platform == "win32" else "sched_yield", types.int32()
)


def new_barrier() -> np.ndarray:
    return np.zeros(2, np.int64)


def abort(barrier: np.ndarray) -> None:
    """Make every current and future wait fail, because one of the threads has failed."""
    barrier[_ABORTED] = 1


@routine
def meet(barrier: np.ndarray, n_threads: int) -> bool:
    """Wait for all threads. False means that the barrier was aborted."""
    if n_threads == 1:
        return True
    goal = (_fetch_and_add_one(barrier, _ARRIVALS) // n_threads + 1) * n_threads
    spins = 0
    while _read(barrier, _ARRIVALS) < goal:
        spins += 1
        if spins > _SPINS_BEFORE_YIELDING:
            if _read(barrier, _ABORTED):
                return False
            _yield_core()
    return True


@kernel
def count_up(counter: np.ndarray) -> None:
    """Increment atomically. A reader that sees the new count also sees all earlier writes."""
    _fetch_and_add_one(counter, 0)


@kernel
def reaches(counter: np.ndarray, goal: int, n_spins: int) -> bool:
    for spin in range(n_spins):
        if _read(counter, 0) >= goal:
            return True
        if spin > _SPINS_BEFORE_YIELDING:
            _yield_core()
    return False


def _slot(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, values[0])
    return builder.gep(array.data, [values[1]])


@intrinsic
def _fetch_and_add_one(typing: Any, array: Any, index: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        one = context.get_constant(types.int64, 1)
        return builder.atomic_rmw("add", _slot(context, builder, signature, values), one, "acq_rel")

    return types.int64(array, types.intp), codegen


@intrinsic
def _read(typing: Any, array: Any, index: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load_atomic(_slot(context, builder, signature, values), "acquire", 8)

    return types.int64(array, types.intp), codegen
