"""Ctrl-C and SIGTERM during a fit."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class Signals:
    """Holds a signal back until a step has ended, so that a checkpoint can be written first.

    Ctrl-C only waits if `has_checkpoints`. Nothing waits before the first step, or a second time.
    """

    def __init__(self, has_checkpoints: bool) -> None:
        self._numbers = [signal.SIGTERM, *[signal.SIGINT] * has_checkpoints]
        self._handlers: dict[int, Any] = {}
        self._is_stepping = False
        self.pending: int | None = None

    @contextmanager
    def handled(self) -> Iterator[None]:
        with restoring_handlers() as self._handlers:
            for number in self._numbers:
                if callable(own := self._handlers.get(number)) or own == signal.SIG_DFL:
                    signal.signal(number, self._receive)
            yield
        self.between_steps()

    def between_steps(self) -> None:
        self._is_stepping, number, self.pending = True, self.pending, None
        if number is not None and callable(handler := self._handlers[number]):
            handler(number, None)
            number = number if number == signal.SIGTERM else None
        if number is not None:
            raise SystemExit(128 + number)

    def _receive(self, number: int, frame: Any) -> None:
        is_urgent, self.pending = self.pending is not None or not self._is_stepping, number
        if is_urgent:
            self.between_steps()


@contextmanager
def restoring_handlers() -> Iterator[dict[int, Any]]:
    """Lightning ignores Ctrl-C after the first, and does not always undo that."""
    is_main = threading.current_thread() is threading.main_thread()
    numbers = [signal.SIGINT, signal.SIGTERM] if is_main else []
    handlers = {int(n): own for n in numbers if (own := signal.getsignal(n)) is not None}
    try:
        yield handlers
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
