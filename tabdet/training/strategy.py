"""The Lightning strategy that trains one of tabdet's models on several workers.

Lightning's DDP averages float gradients and re-runs the user's script, so it is not used. Here the
calling process is a worker itself, and starts the others on its machine unless torchrun has.
"""

from __future__ import annotations

import itertools
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from lightning.pytorch.accelerators import CPUAccelerator, CUDAAccelerator
from lightning.pytorch.strategies import SingleDeviceStrategy

from tabdet.learning.prepare import Recipe
from tabdet.parallel import launcher
from tabdet.parallel.addresses import LOOPBACK, is_loopback
from tabdet.parallel.process_group import ProcessGroup
from tabdet.parallel.rendezvous import Rendezvous, serve_store
from tabdet.settings import Plain, values_of
from tabdet.training.data import TableDataModule, excerpt_of

_fit_numbers = itertools.count()


class Workers(SingleDeviceStrategy):
    """`devices` are one machine's. A worker that was started for a fit is given its `group`."""

    def __init__(
        self, devices: Sequence[torch.device], n_nodes: int = 1, group: ProcessGroup | None = None
    ) -> None:
        self._devices, self._size, self._group = devices, len(devices) * n_nodes, group
        self._is_under_torchrun = (
            group is None and "LOCAL_RANK" in os.environ and "RANK" in os.environ
        )
        local_rank, rank = 0, 0 if group is None else group.rank
        if self._is_under_torchrun:
            local_rank, rank = int(os.environ["LOCAL_RANK"]), int(os.environ["RANK"])
            if (size := int(_variable("WORLD_SIZE"))) != self._size:
                raise ValueError(
                    f"torchrun started {size} processes, but {self._size} workers were asked for."
                )
        elif n_nodes > 1:
            rank = int(_variable("NODE_RANK")) * len(devices)
        self._starts_all = not self._is_under_torchrun and n_nodes == 1
        super().__init__(devices[local_rank % len(devices)])
        self.global_rank, self.local_rank = rank, local_rank

    @property
    def is_global_zero(self) -> bool:
        return self.global_rank == 0

    @property
    def n_local_workers(self) -> int:
        """Those among which this process shares out its threads."""
        return 1 if self._is_under_torchrun else len(self._devices)

    @contextmanager
    def launched(
        self, data: TableDataModule, shards_rows: bool, train: Callable[..., None]
    ) -> Iterator[tuple[ProcessGroup, TableDataModule]]:
        """Gives the group and this worker's data. Others call `train(device, data, group)`."""
        if self._group is not None:
            _check_same_table(self._group, None)
            yield self._group, data
            return
        first, stop = self.global_rank, self.global_rank + self.n_local_workers
        if data.sharded and stop - first > 1:
            raise ValueError(
                "sharded=True needs a process for each shard, as torchrun starts them."
            )
        splits = shards_rows and not data.sharded
        shares = [data.share(rank, self._size) if splits else data for rank in range(first, stop)]
        with ExitStack() as scope:
            rendezvous = self._rendezvous(scope)
            excerpt = None if self._starts_all or data.sharded else excerpt_of(data)
            jobs = [
                launcher.Job(rendezvous, rank, partial(train, device, share))
                for rank, device, share in zip(
                    range(first + 1, stop), self._devices[1:], shares[1:], strict=False
                )
            ]
            watch = scope.enter_context(launcher.running(jobs))
            del jobs, shares[1:]
            group = scope.enter_context(rendezvous.joined(first, watch))
            _check_same_table(group, excerpt)
            yield group, shares[0]

    def _rendezvous(self, scope: ExitStack) -> Rendezvous:
        if self._starts_all and not tempfile.gettempdir().isascii():
            # torch cannot open such a path on Windows, nor anywhere if it is not UTF-8.
            stores = [serve_store(LOOPBACK, 0)]
            scope.callback(stores.clear)
            return Rendezvous(self._size, LOOPBACK, stores[0].port)
        if self._starts_all:
            folder = scope.enter_context(tempfile.TemporaryDirectory(prefix="tabdet-"))
            return Rendezvous(self._size, str(Path(folder, "store")))
        host, port = _variable("MASTER_ADDR"), int(_variable("MASTER_PORT"))
        is_served = (
            os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True" or dist.is_initialized()
        )
        if self.is_global_zero and not is_served:
            _shared_store(host if is_loopback(host) else "", port)
        attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
        return Rendezvous(self._size, host, port, f"{attempt}/{next(_fit_numbers)}")


_shared_store = cache(serve_store)


def with_strategy(arguments: dict[str, Any]) -> dict[str, Any]:
    """Several devices or machines mean tabdet's own strategy, unless another is named."""
    strategy = arguments.get("strategy", "auto")
    if strategy == "auto":
        accelerator, n_nodes = arguments["accelerator"], arguments.get("num_nodes", 1)
        if accelerator == "auto":  # Lightning might pick MPS, which has no float64.
            accelerator = "cuda" if torch.cuda.is_available() else "cpu"
        devices = _devices(accelerator, arguments["devices"])
        if len(devices) * n_nodes <= 1:
            return arguments | {"accelerator": accelerator}
        strategy = Workers(devices, n_nodes)
    if not isinstance(strategy, Workers):
        return arguments
    device = strategy.root_device
    one = 1 if device.index is None else [device.index]
    own = {"strategy": strategy, "accelerator": device.type, "devices": one, "num_nodes": 1}
    return arguments | own


def _devices(accelerator: Any, devices: Any) -> list[torch.device]:
    devices = 1 if devices == "auto" else devices
    if accelerator == "cpu":
        return [torch.device("cpu")] * CPUAccelerator.parse_devices(devices)
    if accelerator not in ("cuda", "gpu") or not torch.cuda.is_available():
        return []
    indices = CUDAAccelerator.parse_devices(devices)
    return [torch.device("cuda", index) for index in indices or ()]


def check_same_arguments(
    group: ProcessGroup, recipe: Recipe, data: TableDataModule, has_checkpoints: bool
) -> None:
    """Workers that were started apart may have been told different things."""
    tables: dict[Any, Any] = {None: data.rows, **data.eval_sets}
    own: dict[str, Any] = {
        **{n: v if isinstance(v, Plain) else "..." for n, v in values_of(recipe.settings).items()},
        "warm_start": recipe.warm_start and recipe.warm_start.fingerprint,
        "pretrainer": recipe.pretrained and recipe.pretrained.fingerprint,
        "eval_set or columns given": str({n: [p is None for p in r] for n, r in tables.items()}),
        "checkpoint_dir": has_checkpoints,
    }
    everyone = group.gather(own)
    if differing := [n for n in own if any(other.get(n) != own[n] for other in everyone)]:
        raise ValueError(f"All workers need the same arguments, but they differ in {differing[0]}.")


def _check_same_table(group: ProcessGroup, excerpt: Any) -> None:
    """Processes that were started apart might each have read their own part of the rows."""
    if len(set(group.gather(excerpt)) - {None}) > 1:
        raise ValueError(
            "The workers were given different tables. Give each the whole table in the same "
            "order, or pass sharded=True if each holds its own rows."
        )


def _variable(name: str) -> str:
    if name not in os.environ:
        raise ValueError(f"Training on several machines needs torchrun, or the variable {name}.")
    return os.environ[name]
