"""Where the workers of a fit find each other."""

from __future__ import annotations

import socket
from typing import Any, NamedTuple

import torch.distributed as dist

from tabdet.parallel.process_group import ProcessGroup, timeout

LOOPBACK = "127.0.0.1"


class Rendezvous(NamedTuple):
    """A file if they share a machine, or else a TCP store."""

    size: int
    place: str  # the file's path, or the store's host
    port: int | None = None
    name: str = ""

    def join(self, rank: int, host: str | None = None) -> ProcessGroup:
        store: Any
        if self.port is None:
            store = dist.FileStore(self.place, -1)
            store.set_timeout(timeout())
        else:
            store = dist.TCPStore(self.place, self.port, timeout=timeout())
        is_local = self.port is None or self.place in (LOOPBACK, "localhost")
        store = dist.PrefixStore(f"tabdet/{self.name}", store)
        return ProcessGroup(store, rank, self.size, LOOPBACK if is_local else host)


def serve_store(host: str, port: int) -> Any:
    """A TCP store that listens on this address alone, for as long as it is kept."""
    with socket.create_server((host, port)) as listener:
        port = listener.getsockname()[1]
        descriptor = listener.detach()
    return dist.TCPStore(
        host, port, is_master=True, wait_for_workers=False, master_listen_fd=descriptor
    )
