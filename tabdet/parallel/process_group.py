"""The processes of one fit, joined by torch.distributed.

A `ProcessGroup` has its own connections, and never touches torch's default group. So it disturbs
neither a user's distributed program nor another fit in the same process.
"""

from __future__ import annotations

import os
import pickle
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from datetime import timedelta
from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from tabdet import internals
from tabdet.parallel.addresses import is_loopback
from tabdet.parallel.lifelines import Lifelines
from tabdet.parallel.shared_memory import CAPACITY, SharedMemory

T = TypeVar("T")

_BETWEEN_CHECKS, _GRACE = timedelta(seconds=0.1), timedelta(seconds=1)


class WorkerError(RuntimeError):
    """Another worker has died, failed or fallen silent, or cannot be reached."""


def timeout() -> timedelta:
    """How long a worker waits for the others."""
    seconds = os.environ.get("TABDET_TIMEOUT") or "600"
    if not seconds.isdigit() or not int(seconds):
        raise ValueError(f"TABDET_TIMEOUT must be a whole number of seconds, not {seconds!r}.")
    return timedelta(seconds=int(seconds))


def share_of(n_rows: int, rank: int, size: int) -> slice:
    """A worker's part of rows that all could hold."""
    return slice(n_rows * rank // size, n_rows * (rank + 1) // size)


class ProcessGroup:
    """All workers must make the same calls in the same order."""

    def __init__(self, store: Any, rank: int, size: int, host: str, lifelines: Lifelines) -> None:
        """`host` is the address to listen on."""
        self.rank, self.size, self._store, self._host = rank, size, store, host
        self.n_bytes = self.n_calls = 0  # what this worker has handed to collectives
        self._lifelines, self._seconds = lifelines, timeout().total_seconds()
        self._unfinished: Any = None  # the collective that gloo is working on
        self._shared: SharedMemory | None = None  # Setting it up takes a gather without it.
        self._backends: dict[str, Any] = {}

    def connect(self) -> None:
        with self._detecting_failures():
            self._backends["cpu"] = self._backend("gloo", self._store)
        self._shared = SharedMemory.shared_by_all(self.rank, self.gather)

    def close(self) -> None:
        if self._shared is not None:
            self._shared.close()
        if self._unfinished is not None:
            held, self._unfinished = [self._unfinished, self._backends.pop("cpu")], None
            keeper = threading.Thread(target=_drop_when_finished, args=[held], daemon=True)
            keeper.start()
            keeper.join(_GRACE.total_seconds())
        for kind in list(self._backends):
            self._backends.pop(kind).abort()

    def reduce(self, partial: Tensor, *, takes_maximum: bool = False) -> Tensor:
        """The sum of all workers' parts, or their maximum."""
        result = partial.clone(memory_format=torch.contiguous_format)
        if self._shared is not None and result.is_cpu and result.nbytes <= CAPACITY:
            self.n_bytes, self.n_calls = self.n_bytes + result.nbytes, self.n_calls + 1
            combine = np.maximum if takes_maximum else np.add
            with self._detecting_failures():
                values, is_lost = result.numpy().reshape(-1), self._lifelines.cause_of_loss
                self._shared.reduce(values, combine, self._seconds, is_lost)
            return result
        operation = dist.ReduceOp.MAX if takes_maximum else dist.ReduceOp.SUM
        if result.is_cuda and not dist.is_nccl_available():
            result = result.cpu()
        self._run("allreduce", result, result, operation)
        return result.to(partial.device)

    def exchange(self, rows: Tensor, sent: Sequence[int], received: Sequence[int]) -> Tensor:
        """Consecutive runs of `rows` go to each rank in turn, and arrive in order of rank."""
        result = rows.new_empty(sum(received), *rows.shape[1:])
        self._run("alltoall_base", rows, result, rows.contiguous(), list(received), list(sent))
        return result

    def gather(self, value: T) -> list[T]:
        content = torch.from_numpy(np.frombuffer(pickle.dumps(value), np.uint8).copy())
        lengths = torch.zeros(self.size, dtype=torch.int64)
        lengths[self.rank] = len(content)
        sizes = self.reduce(lengths).tolist()
        parts = self.exchange(content.repeat(self.size), [len(content)] * self.size, sizes)
        return [pickle.loads(part.numpy().data) for part in parts.split(sizes)]

    def _backend(self, kind: str, store: Any) -> Any:
        return internals.backend(kind, store, self.rank, self.size, timeout(), self._host)

    def _run(self, collective: str, sent: Tensor, *arguments: Any) -> None:
        self.n_bytes, self.n_calls = self.n_bytes + sent.nbytes, self.n_calls + 1
        with self._detecting_failures():
            if not sent.is_cuda:
                self._finish(getattr(self._backends["cpu"], collective)(*arguments))
                return
            is_first = "cuda" not in self._backends  # NCCL connects in its first collective.
            with _nccl_on_loopback() if is_first and is_loopback(self._host) else nullcontext():
                if is_first:
                    store = dist.PrefixStore("nccl", self._store)
                    self._backends["cuda"] = self._backend("nccl", store)
                getattr(self._backends["cuda"], collective)(*arguments).wait()

    def _finish(self, work: Any) -> None:
        """Wait in short spells, since gloo may never notice that a worker has gone."""
        self._unfinished = work
        while not _ends_within(work, _BETWEEN_CHECKS):
            # A worker may have failed after it sent its part, which is then on its way.
            if (cause := self._lifelines.cause_of_loss()) and not _ends_within(work, _GRACE):
                raise WorkerError(cause)
        self._unfinished = None
        work.wait()

    @contextmanager
    def _detecting_failures(self) -> Iterator[None]:
        if cause := self._lifelines.watch():
            raise WorkerError(cause)
        try:
            yield
        except WorkerError:
            raise
        except RuntimeError as error:
            raise WorkerError(
                self._lifelines.cause_of_loss(_GRACE.total_seconds())
                or f"Worker {self.rank} of {self.size} has lost the others: the connection broke, "
                f"or one was silent for {self._seconds:g} s (TABDET_TIMEOUT). {error}"
            ) from error


def _ends_within(work: Any, time_limit: timedelta) -> bool:
    with suppress(RuntimeError):  # both if the time is up, and if the collective has failed
        work.wait(time_limit)
    return work.is_completed()


def _drop_when_finished(held: list[Any]) -> None:
    """gloo cannot cancel a collective, and to drop its group would wait for that to time out."""
    while not held[0].is_completed():
        time.sleep(0.05)
    held.clear()


@contextmanager
def _nccl_on_loopback() -> Iterator[None]:
    """NCCL has no argument for this, and by itself listens on a public interface."""
    if "NCCL_SOCKET_IFNAME" in os.environ:
        yield
        return
    os.environ["NCCL_SOCKET_IFNAME"] = "=lo"  # That is the whole name, not a prefix.
    try:
        yield
    finally:
        os.environ.pop("NCCL_SOCKET_IFNAME", None)
