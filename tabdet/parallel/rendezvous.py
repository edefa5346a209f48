"""Where the workers of a fit find each other."""

from __future__ import annotations

import os
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from tabdet.parallel import addresses
from tabdet.parallel.addresses import LOOPBACK, is_loopback
from tabdet.parallel.lifelines import Lifelines, Watch
from tabdet.parallel.process_group import ProcessGroup, WorkerError, timeout

_SECONDS_TO_CONNECT = 30  # to a worker that is known to listen, or for a new name to be known
# Windows's builds lack libuv, until torch 2.16 makes it the only kind of store.
_NEEDS_LIBUV = torch.__version__ >= "2.16"
_HAS_LIBUV = _NEEDS_LIBUV or sys.platform != "win32"


class Rendezvous(NamedTuple):
    """A file if they share a machine, or else a TCP store."""

    size: int
    place: str  # the file's path, or the store's host
    port: int | None = None
    name: str = ""

    @contextmanager
    def joined(self, rank: int, watch: Watch = lambda: None) -> Iterator[ProcessGroup]:
        """If the block fails, the other workers are told why."""
        store, route = self._open_store(rank, watch)
        host = self._own_address(rank, self._exchange(store, "route", rank, route, watch))
        with ExitStack() as scope:  # The lifelines close first, or gloo would hint at a death.
            lifelines, cause = Lifelines(host, self.size, watch), None
            try:
                self._connect(store, rank, host, lifelines)
                group = ProcessGroup(store, rank, self.size, host, lifelines)
                scope.callback(group.close)
                group.connect()
                yield group
            except BaseException as error:
                is_told = isinstance(error, WorkerError)
                cause = str(error) if is_told else f"Worker {rank} has failed: {error!r}"
                raise
            finally:
                lifelines.close(cause)

    def _open_store(self, rank: int, watch: Watch) -> tuple[Any, str]:
        """Also gives the address from which this worker has reached it."""
        store: Any
        if self.port is None:
            store, route = dist.FileStore(self.place, -1), LOOPBACK
            store.set_timeout(timeout())
        else:
            with self._reach_store(rank, watch) as line:
                route, host = line.getsockname()[0], line.getpeername()[0]
            store = dist.TCPStore(host, self.port, timeout=timeout(), use_libuv=_HAS_LIBUV)
        return dist.PrefixStore(f"tabdet/{self.name}", store), route

    def _reach_store(self, rank: int, watch: Watch) -> socket.socket:
        """The first machine may start later than this one."""
        started, seconds = time.monotonic(), timeout().total_seconds()
        short = min(seconds, _SECONDS_TO_CONNECT)
        while not (cause := watch()):
            try:
                return socket.create_connection((self.place, self.port or 0), short)
            except OSError as error:
                patience = short if isinstance(error, socket.gaierror) else seconds
                if time.monotonic() - started >= patience:
                    raise WorkerError(
                        f"Worker {rank} could not reach the first worker at {self.place}, "
                        f"port {self.port}, in {patience:g} s: {error}"
                    ) from error
            time.sleep(0.2)
        raise WorkerError(cause)

    def _own_address(self, rank: int, routes: list[str]) -> str:
        """`routes` has the address from which each worker has reached the first machine."""
        remote = [route for route in routes if not is_loopback(route)]
        if not remote:
            return LOOPBACK
        if name := os.environ.get("GLOO_SOCKET_IFNAME", "").partition(",")[0]:
            if (address := addresses.of_interface(name)) is None:
                raise ValueError(
                    f"GLOO_SOCKET_IFNAME names {name!r}, but {socket.gethostname()} has no such "
                    "interface with an address."
                )
            return address
        # The first machine may reach itself through loopback, and so takes its route to another.
        return addresses.facing(remote[0]) if is_loopback(routes[rank]) else routes[rank]

    def _connect(self, store: Any, rank: int, host: str, lifelines: Lifelines) -> None:
        """These take the paths that gloo will take, which is slow to fail and does not say why."""
        own, seconds = f"{host} {lifelines.port}", timeout().total_seconds()
        for other, place in enumerate(self._exchange(store, "place", rank, own, lifelines.watch)):
            address, port = place.split()
            try:
                if other != rank:
                    lifelines.connect(other, address, int(port), min(seconds, _SECONDS_TO_CONNECT))
            except OSError as error:
                raise WorkerError(
                    f"Worker {rank} at {host} could not reach worker {other} at {address}, port "
                    f"{port}: {error}. Workers must reach each other on any port, and "
                    "GLOO_SOCKET_IFNAME chooses their interface."
                ) from error
        self._exchange(store, "connected", rank, "yes", lifelines.cause_of_loss)

    def _exchange(self, store: Any, topic: str, rank: int, value: str, watch: Watch) -> list[str]:
        """Every worker's value. It polls, because nothing can end a store's own wait."""
        keys, seconds = [f"{topic}/{each}" for each in range(self.size)], timeout().total_seconds()
        started = time.monotonic()
        try:
            store.set(keys[rank], value)
            while not store.check(keys):
                waited = time.monotonic() - started
                if cause := watch():
                    raise WorkerError(cause)
                if waited > seconds:
                    absent = [each for each, key in enumerate(keys) if not store.check([key])]
                    raise WorkerError(
                        f"Workers {absent} of {self.size} have not joined the fit at {self.place} "
                        f"in {seconds:g} s (TABDET_TIMEOUT)."
                    )
                time.sleep(min(0.002 + waited / 10, 0.2))
            return [store.get(key).decode() for key in keys]
        except dist.DistError as error:
            gone = f"The first worker, at {self.place}, left before all had joined: {error}"
            raise WorkerError(watch() or gone) from error


def serve_store(host: str, port: int) -> Any:
    """A TCP store that listens as `addresses.listen` does, for as long as it is kept."""
    with addresses.listen(host, port) as listener:
        address, port = listener.getsockname()[:2]
        descriptor = listener.detach()
    return dist.TCPStore(
        LOOPBACK if address in ("0.0.0.0", "::") else address,  # where its own client finds it
        port,
        is_master=True,
        wait_for_workers=False,
        master_listen_fd=descriptor,
        use_libuv=_HAS_LIBUV,
    )
