"""Ctrl-C and SIGTERM during a fit."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from signal import SIGINT, SIGTERM
from typing import Any


class Signals:
    """Holds a signal back until a step has ended, so that a checkpoint can be written first.

    Ctrl-C only waits if `has_checkpoints`. A signal before the first step, or a second
    signal, acts at once.
    """

    def __init__(self, has_checkpoints: bool) -> None:
        self._has_checkpoints, self._is_stepping = has_checkpoints, False
        self.pending: int | None = None

    @contextmanager
    def handled(self) -> Iterator[None]:
        with restoring_handlers() as self._handlers:
            if SIGTERM in self._handlers:
                signal.signal(SIGTERM, self._receive)
            if self._has_checkpoints and callable(self._handlers.get(SIGINT)):
                signal.signal(SIGINT, self._receive)
            yield
        self.between_steps()

    def between_steps(self) -> None:
        self._is_stepping = True
        if self.pending == SIGTERM:  # It stays pending, in case something swallows this exit.
            raise SystemExit(128 + SIGTERM)
        if self.pending == SIGINT:
            self.pending = None
            self._handlers[SIGINT](SIGINT, None)

    def _receive(self, number: int, frame: Any) -> None:
        is_urgent = self.pending is not None or not self._is_stepping
        self.pending = SIGTERM if self.pending == SIGTERM else number
        if number == SIGTERM and callable(self._handlers[SIGTERM]):  # the program's own
            self._handlers[SIGTERM](number, frame)
        if is_urgent:
            self.between_steps()


@contextmanager
def restoring_handlers() -> Iterator[dict[int, Any]]:
    """Lightning ignores Ctrl-C after the first, and does not always undo that."""
    is_main = threading.current_thread() is threading.main_thread()
    found: dict[int, Any] = {n: signal.getsignal(n) for n in (SIGINT, SIGTERM) if is_main}
    handlers = {number: handler for number, handler in found.items() if handler is not None}
    try:
        yield handlers
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
