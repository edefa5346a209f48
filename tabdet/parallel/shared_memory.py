"""Shared memory for the small sums of workers that are all on one machine.

With every core busy, a message through gloo's threads takes a millisecond, and a tree needs one for
each split. Here each worker posts its part in a file that the others map, and reads theirs.
"""

from __future__ import annotations

import mmap
import os
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

import numpy as np

from tabdet.parallel import barrier

if sys.platform != "win32":
    import fcntl

CAPACITY = 2**20  # bytes of one part
_HEADER = 64  # holds the number of parts that the worker has posted, and the last two sizes
_SPINS = 20_000  # a few milliseconds, after which a waiting worker sleeps and checks on the other


class SharedMemory:
    """Each worker holds a lock on its own file, so that the others can detect if it dies."""

    def __init__(self, rank: int, files: list[Any], scope: ExitStack) -> None:
        self._rank, self._files, self._scope, self._n_posted = rank, files, scope, 0
        self._memory = [np.frombuffer(mmap.mmap(file.fileno(), 0), np.uint8) for file in files]
        self._counters = [memory[:_HEADER].view(np.int64) for memory in self._memory]

    @classmethod
    def shared_by_all(cls, rank: int, gather: Callable[[Any], list[Any]]) -> SharedMemory | None:
        """None unless every worker can open the files of all others."""
        path, folder = "", "/dev/shm" if os.path.isdir("/dev/shm") else None
        prefix = f"tabdet-{os.urandom(8).hex()}"
        # Leaving `named` deletes the file's name. Its memory lasts while a worker has it open.
        with ExitStack() as scope, ExitStack() as named:
            with suppress(OSError, AttributeError):  # macOS and Windows lack posix_fallocate.
                own = named.enter_context(tempfile.NamedTemporaryFile(prefix=prefix, dir=folder))
                os.posix_fallocate(own.fileno(), 0, _HEADER + 2 * CAPACITY)  # fails on a full disk
                path = own.name
            paths, is_ready = gather(path), False
            with suppress(OSError):
                files = [scope.enter_context(open(each, "r+b")) for each in paths]
                fcntl.flock(files[rank], fcntl.LOCK_EX)
                is_ready = True
            return cls(rank, files, scope.pop_all()) if all(gather(is_ready)) else None

    def close(self) -> None:
        fcntl.flock(self._files[self._rank], fcntl.LOCK_UN)  # A memory map would hold on to it.
        self._scope.close()

    def reduce(
        self, values: np.ndarray, combine: np.ufunc, seconds: float, is_lost: Callable[[], Any]
    ) -> None:
        """All-reduce a flat array in place."""
        # Double buffering, so that a worker that is one sum ahead overwrites nothing in use.
        start = _HEADER + CAPACITY * (self._n_posted % 2)
        stop = start + values.nbytes
        parts = [memory[start:stop].view(values.dtype) for memory in self._memory]
        parts[self._rank][:] = values
        size_word = 1 + self._n_posted % 2
        self._counters[self._rank][size_word] = values.nbytes
        barrier.count_up(self._counters[self._rank])
        self._n_posted += 1
        for rank, part in enumerate(parts):
            if rank != self._rank:
                self._await(rank, seconds, is_lost)
                if self._counters[rank][size_word] != values.nbytes:
                    raise RuntimeError(f"Worker {rank} is out of step.")
                combine(values, part, out=values)

    def _await(self, rank: int, seconds: float, is_lost: Callable[[], Any]) -> None:
        counter, started = self._counters[rank], time.monotonic()
        while not barrier.reaches(counter, self._n_posted, _SPINS):
            waited = time.monotonic() - started
            is_over = waited > seconds or _is_unlocked(self._files[rank]) or is_lost()
            if is_over and not barrier.reaches(counter, self._n_posted, 1):
                raise RuntimeError(f"Worker {rank} has not posted its part.")
            time.sleep(min(waited / 10, 0.05))


def _is_unlocked(file: Any) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
