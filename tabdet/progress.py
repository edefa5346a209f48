"""Progress bars, and the progress of a pass over files for whoever is listening."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module
from importlib.util import find_spec
from math import inf
from typing import Any, TypeVar

Item = TypeVar("Item")
Listener = Callable[[str, int, float], object]  # of a title, the steps done, and all steps

_listener: ContextVar[Listener | None] = ContextVar("tabdet_progress", default=None)


@contextmanager
def shown_by(listener: Listener | None) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def counted(items: Iterable[Item], title: str) -> Iterator[Item]:
    """The items, each reported once it has been dealt with."""
    listener, total = _listener.get(), len(items) if isinstance(items, Sized) else inf
    for n_done, item in enumerate(items, 1):
        yield item
        if listener is not None:
            listener(title, n_done, total)


def bar_type() -> Any:
    """tqdm's class. In a notebook without ipywidgets, importing `tqdm.auto` gives a warning."""
    return import_module("tqdm.auto" if find_spec("ipywidgets") else "tqdm").tqdm
