"""The processes of one fit, joined by torch.distributed.

A `ProcessGroup` has its own connections, and never touches torch's default group. So it disturbs
neither a user's distributed program nor another fit in the same process.
"""

from __future__ import annotations

import os
import pickle
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from tabdet import internals
from tabdet.parallel.shared_memory import CAPACITY, SharedMemory

T = TypeVar("T")


class WorkerError(RuntimeError):
    """Another worker has died, failed or fallen silent."""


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

    def __init__(self, store: Any, rank: int, size: int, host: str | None) -> None:
        """`host` is the address to listen on. With None, gloo chooses."""
        self.rank, self.size, self._store = rank, size, store
        self.n_bytes = self.n_calls = 0  # what this worker has handed to collectives
        self.is_abandoned = False  # Another thread may set this, to end the fit.
        with self._detecting_failures():
            self._backends = {"cpu": internals.backend("gloo", store, rank, size, timeout(), host)}
        self._seconds = timeout().total_seconds()
        self._shared: SharedMemory | None = None  # Setting it up takes a gather without it.
        self._shared = SharedMemory.shared_by_all(rank, self.gather)

    def close(self) -> None:
        """Dropping the connections ends any wait of the others at once."""
        if self._shared is not None:
            self._shared.close()
        for kind in list(self._backends):
            self._backends.pop(kind).abort()

    def reduce(self, partial: Tensor, *, takes_maximum: bool = False) -> Tensor:
        """The sum of all workers' parts, or their maximum."""
        result = partial.clone(memory_format=torch.contiguous_format)
        if self._shared is not None and result.is_cpu and result.nbytes <= CAPACITY:
            self.n_bytes, self.n_calls = self.n_bytes + result.nbytes, self.n_calls + 1
            combine = np.maximum if takes_maximum else np.add
            with self._detecting_failures():
                self._shared.reduce(result.numpy().reshape(-1), combine, self._seconds)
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

    def _run(self, collective: str, sent: Tensor, *arguments: Any) -> None:
        self.n_bytes, self.n_calls = self.n_bytes + sent.nbytes, self.n_calls + 1
        with self._detecting_failures():
            if sent.is_cuda and "cuda" not in self._backends:
                store = dist.PrefixStore("nccl", self._store)
                nccl = internals.backend("nccl", store, self.rank, self.size, timeout(), None)
                self._backends["cuda"] = nccl
            getattr(self._backends[sent.device.type], collective)(*arguments).wait()

    @contextmanager
    def _detecting_failures(self) -> Iterator[None]:
        try:
            if self.is_abandoned:
                raise RuntimeError("The fit was called off.")
            yield
        except RuntimeError as error:
            raise WorkerError(
                f"Worker {self.rank} of {self.size} has lost the others: one has died or failed, "
                f"or was silent for {timeout().total_seconds():g} s (TABDET_TIMEOUT)."
            ) from error
