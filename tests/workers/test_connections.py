"""How workers meet, and how they learn that one has gone. Each is a thread, and fits nothing."""

import os
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch

from tabdet import internals
from tabdet.parallel import rendezvous, shared_memory
from tabdet.parallel.lifelines import Lifelines
from tabdet.parallel.process_group import ProcessGroup, WorkerError
from tabdet.parallel.rendezvous import Rendezvous, serve_store


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setenv("TABDET_TIMEOUT", "20")


def meet(place, work):
    """What each worker gave or raised."""

    def one(rank):
        with place.joined(rank) as group:
            return work(group)

    with ThreadPoolExecutor(place.size) as pool:
        return [
            each.exception() or each.result()
            for each in [pool.submit(one, rank) for rank in range(place.size)]
        ]


@pytest.fixture
def three():
    store = serve_store("127.0.0.1", 0)
    yield Rendezvous(3, "127.0.0.1", store.port)


@pytest.mark.parametrize("host", ["localhost", "::1"])
@pytest.mark.parametrize("has_libuv", {rendezvous._NEEDS_LIBUV, rendezvous._HAS_LIBUV})
def test_one_machine_stays_on_loopback(host, has_libuv, monkeypatch):
    monkeypatch.setattr(rendezvous, "_HAS_LIBUV", has_libuv)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "eth0")
    if host == "::1":
        try:
            socket.create_server((host, 0), family=socket.AF_INET6).close()
        except OSError:
            pytest.skip("This machine has no IPv6.")
    store = serve_store(host, 0)
    assert store.libuvBackend == has_libuv
    found = meet(Rendezvous(2, host, store.port), lambda group: group.gather(group._host))
    assert found == [["127.0.0.1"] * 2] * 2


@pytest.mark.slow
@pytest.mark.parametrize("size", [1, shared_memory.CAPACITY])
@pytest.mark.parametrize("cause", ["has died.", "has failed: KeyError('town')"])
def test_a_loss_that_gloo_does_not_notice(cause, size, three):
    """As on Windows and macOS. Here the worker's gloo sockets and its lock stay as they are."""
    kept, threads = [], threading.active_count()

    def work(group):
        if group.rank != 1:
            return group.reduce(torch.ones(size))
        kept.extend([group._backends.pop("cpu"), group._shared])
        group._shared = None
        if cause == "has died.":
            group._lifelines._listener.close()
            group._lifelines._listener = socket.socket()
        raise KeyError("town")

    started = time.monotonic()
    first, _, last = meet(three, work)
    assert time.monotonic() - started < 15
    assert isinstance(first, WorkerError) and str(first) == str(last) == f"Worker 1 {cause}"
    kept.clear()
    while threading.active_count() > threads:
        assert time.monotonic() - started < 60
        time.sleep(0.02)


def test_a_worker_that_is_done_is_no_loss():
    first, second = (Lifelines("127.0.0.1", 2, lambda: None) for _ in range(2))
    first.connect(1, "127.0.0.1", second.port, 20)
    second.close(None)
    assert first.cause_of_loss(20) is None and first.cause_of_loss() is None
    first.close(None)


def test_a_worker_that_has_left_is_seen_to_be_gone_at_once(three):
    memories, is_seen = {}, threading.Event()

    def work(group):
        if (shared := memories.setdefault(group.rank, group._shared)) is None:
            return "none"
        if group.rank == 2:
            is_seen.wait(20)  # It stays referenced, as by a traceback.
        if group.rank == 0:
            assert not shared_memory._is_unlocked(shared._files[2])
            is_seen.set()
            with pytest.raises(WorkerError, match="has not posted"):
                group.reduce(torch.ones(1))
        return "seen"

    started = time.monotonic()
    assert meet(three, work) == ["seen" if hasattr(os, "posix_fallocate") else "none"] * 3
    assert time.monotonic() - started < 15


def test_a_worker_that_never_comes(three, monkeypatch):
    monkeypatch.setenv("TABDET_TIMEOUT", "1")
    with pytest.raises(WorkerError, match=r"Workers \[0, 2\] of 3 have not"), three.joined(1):
        pass
    with pytest.raises(WorkerError, match="It died"), three.joined(1, lambda: "It died."):
        pass


@pytest.mark.slow
def test_a_first_worker_that_never_comes(monkeypatch):
    monkeypatch.setenv("TABDET_TIMEOUT", "1")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        place = Rendezvous(2, *deaf.getsockname())
        message = f"not reach the first worker at 127.0.0.1, port {place.port}, in 1 s: ."
        with pytest.raises(WorkerError, match=message), place.joined(1):
            pass


@pytest.mark.parametrize(
    ("host", "given", "expected"),
    [("127.0.0.1", None, "=lo"), ("127.0.0.1", "ib0", "ib0"), ("192.0.2.1", None, None)],
)
@pytest.mark.parametrize("fails", [False, True])
def test_the_interface_that_nccl_is_told(host, given, expected, fails, monkeypatch):
    """A mock stands for NCCL, which reads the variable during its first collective."""
    seen = []

    def allreduce():
        seen.append(os.environ.get("NCCL_SOCKET_IFNAME"))
        return SimpleNamespace(wait=lambda: 1 / (not fails))

    monkeypatch.setattr(internals, "backend", lambda *_: SimpleNamespace(allreduce=allreduce))
    monkeypatch.setattr("torch.distributed.PrefixStore", lambda *_: None)
    monkeypatch.delenv("NCCL_SOCKET_IFNAME", raising=False)
    if given:
        monkeypatch.setenv("NCCL_SOCKET_IFNAME", given)
    before = dict(os.environ)
    group = ProcessGroup(None, 0, 2, host, SimpleNamespace(watch=lambda: None))
    with pytest.raises(ZeroDivisionError) if fails else nullcontext():
        group._run("allreduce", SimpleNamespace(is_cuda=True, nbytes=8))
    assert seen == [expected] and os.environ == before
