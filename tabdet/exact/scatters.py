"""Scatters whose result depends on no order, and so need not take CUDA's deterministic path.

That path sorts the indices, and one thread walks each run of equal ones. It is many times slower
than atomic additions on a histogram, which is nearly all runs.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

# torch's switch is one for the whole process. Whoever sets or restores it holds this.
lock = threading.RLock()
_threads_with_user_code: list[int] = []


def add_at(target: Tensor, index: Tensor, terms: Tensor) -> Tensor:
    """`target.index_add_(0, index, terms)`, for integers or terms on a grid."""
    with in_any_order(target):
        return target.index_add_(0, index, terms)


def put_at(target: Tensor, index: Any, values: Tensor) -> Tensor:
    """`target[index] = values`, for places that are all distinct."""
    with in_any_order(target):
        target[index] = values
    return target


@contextmanager
def in_any_order(target: Tensor) -> Iterator[None]:
    """Turns deterministic algorithms off, around one scatter into `target`."""
    if not target.is_cuda:
        yield
        return
    with lock:
        mode = torch.get_deterministic_debug_mode()
        if not mode or set(_threads_with_user_code) - {threading.get_ident()}:
            yield
            return
        torch.set_deterministic_debug_mode(0)
        try:
            yield
        finally:
            torch.set_deterministic_debug_mode(mode)


@contextmanager
def running_user_code() -> Iterator[None]:
    """Meanwhile, other threads leave deterministic algorithms on."""
    with lock:
        _threads_with_user_code.append(threading.get_ident())
    try:
        yield
    finally:
        with lock:
            _threads_with_user_code.remove(threading.get_ident())
