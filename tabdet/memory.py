"""Large arrays: whether they can fit, and how they are best made."""

from __future__ import annotations

import mmap
import weakref
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from math import prod
from pathlib import Path
from typing import IO

import numpy as np
import psutil
import torch
from torch import Tensor

_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_CACHE_LINE = 64  # bytes
_mapped_bytes: dict[int, int] = {}  # by the id of each live map


def require_memory(n_bytes: int, purpose: str, advice: str) -> None:
    """Refuse at once what would end in swapping or a kill. The bytes are yet to be allocated."""
    installed = installed_memory()
    if n_bytes > installed // 20 and n_bytes + (held := held_memory()) > installed:
        raise ValueError(
            f"{purpose} would take {n_bytes / 1e9:,.1f} GB, but this machine has "
            f"{installed / 1e9:,.1f} GB for this process, of which {held / 1e9:,.1f} GB are in "
            f"use. {advice}"
        )


def held_memory() -> int:
    """By this process, apart from mapped files, which the system can drop."""
    own = psutil.Process().memory_info()
    # Only Linux tells how much of the files is resident. Elsewhere all of ours may be.
    return max(0, own.rss - getattr(own, "shared", sum(_mapped_bytes.values())))


def mapped(file: IO[bytes], dtype: np.dtype) -> np.ndarray:
    """A whole file as a flat array, which stays valid when the file is closed."""
    content = mmap.mmap(file.fileno(), 0)
    _mapped_bytes[id(content)] = len(content)
    weakref.finalize(content, _mapped_bytes.pop, id(content))
    return np.frombuffer(content, dtype)


@cache
def installed_memory() -> int:
    """Or a container's or the process's own limit, if that is lower."""
    limits = [psutil.virtual_memory().total]
    if (
        hasattr(psutil, "RLIMIT_DATA")
        and (own := psutil.Process().rlimit(psutil.RLIMIT_DATA)[0]) > 0
    ):
        limits.append(own)
    for path in _limit_files():
        with suppress(OSError, ValueError):  # "max" means that there is none.
            limits.append(int(path.read_text()))
    return min(limits)


def _limit_files() -> Iterator[Path]:
    """Those of this process's control groups and of their parents, in versions 2 and 1."""
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else ():
        _, controllers, group = line.split(":", 2)
        name = "memory.limit_in_bytes" if controllers else "memory.max"
        for folder in (own := Path(group.lstrip("/")), *own.parents):
            yield _GROUPS / controllers / folder / name


def empty(shape: tuple[int, ...], dtype: str, device: torch.device) -> Tensor:
    """`torch.empty`. NumPy asks for huge pages, which are filled and looked up much faster."""
    if device.type == "cpu":
        return torch.from_numpy(np.empty(shape, dtype))
    return torch.empty(shape, dtype=getattr(torch, dtype), device=device)


def aligned_zeros(shape: tuple[int, ...], dtype: type, n_spare: int = 0) -> np.ndarray:
    """They start on a cache line, and a kernel may read `n_spare` more beyond their end. From
    NumPy, which asks for huge pages, and takes no memory until they are written."""
    size, itemsize = prod(shape), np.dtype(dtype).itemsize
    flat: np.ndarray = np.zeros(size + _CACHE_LINE // itemsize + n_spare, dtype)
    return flat[-flat.ctypes.data % _CACHE_LINE // itemsize :][:size].reshape(shape)
