"""Tells each worker when another has gone, and why.

On Windows and macOS gloo waits for a lost worker until its timeout. So each worker keeps an idle
connection to every other. One that leaves says why on it, and if one dies, its system closes it.
"""

from __future__ import annotations

import selectors
import socket
from collections.abc import Callable
from contextlib import suppress

from tabdet.parallel import addresses

Watch = Callable[[], str | None]  # gives a reason to end the fit, if there is one

_DONE = b"done"
_LONGEST = 1000  # bytes of a reason, so that it arrives in one piece


class Lifelines:
    """`watch` sees what they cannot, such as a dead worker whose forked child holds its sockets."""

    def __init__(self, host: str, size: int, watch: Watch) -> None:
        # The others' connections wait in its queue, and are only accepted to be told the outcome.
        self._listener = addresses.listen(host, 0, backlog=2 * size)
        self.port: int = self._listener.getsockname()[1]
        self.watch, self._others = watch, selectors.DefaultSelector()
        self._lines: dict[int, socket.socket] = {}
        self._cause: str | None = None

    def connect(self, rank: int, host: str, port: int, seconds: float) -> None:
        self._lines[rank] = socket.create_connection((host, port), seconds)
        self._others.register(self._lines[rank], selectors.EVENT_READ, rank)

    def cause_of_loss(self, seconds: float = 0) -> str | None:
        """Why the fit cannot go on, if that is known within this time."""
        # Windows refuses to wait for no socket at all.
        for key, _ in self._others.select(seconds) if self._others.get_map() else ():
            rank, line, said = key.data, self._lines[key.data], b""
            self._others.unregister(line)
            with line, suppress(OSError):
                said = line.recv(_LONGEST)
            if said != _DONE and not self._cause:
                self._cause = said.decode(errors="replace") or f"Worker {rank} has died."
        return self._cause or self.watch()

    def close(self, cause: str | None) -> None:
        """With None, this worker has done its part, and the others may finish theirs."""
        said = _DONE if cause is None else cause.encode(errors="replace")[:_LONGEST]
        self._listener.setblocking(False)
        with self._listener, self._others, suppress(OSError):  # until the queue is empty
            while True:
                with suppress(ConnectionError), self._listener.accept()[0] as line:
                    line.sendall(said)
        for line in self._lines.values():
            line.close()
