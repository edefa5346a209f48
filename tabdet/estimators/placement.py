"""Which devices a fit runs on."""

from __future__ import annotations

import os
import re

import torch

from tabdet import settings
from tabdet.exact.devices import check_device
from tabdet.settings import Rule

_BYTES_PER_CELL, _BYTES_PER_ROW = 12, 200  # roughly, with temporaries

DEVICE = Rule(
    lambda value: bool(re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", str(value))),
    "'auto', 'cpu', 'cuda', 'cuda:N' or 'mps'",
)


def is_present(device: torch.device) -> bool:
    if device.type == "cuda":
        return (device.index or 0) < torch.cuda.device_count()
    return device.type == "cpu" or torch.backends.mps.is_available()


def require(setting: str) -> None:
    settings.require("device", setting, DEVICE)
    if setting != "auto" and not is_present(torch.device(setting)):
        raise ValueError(f"device is {setting!r}, but torch finds no such GPU.")


def has_gpu() -> bool:
    return any(is_present(torch.device(kind)) for kind in ("cuda", "mps"))


def best_gpu(n_rows: int, n_columns: int, is_native: bool) -> torch.device:
    """The CPU, if there is none that has room for the table and can give the same model."""
    if torch.cuda.is_available():
        device = torch.device("cuda", 0)
        try:
            check_device(device)
            free = torch.cuda.mem_get_info(device)[0]
        except (ValueError, RuntimeError):  # such as a card that is busy, or too old for torch
            free = 0
        needed = n_rows * (n_columns * _BYTES_PER_CELL + _BYTES_PER_ROW)
        return device if needed < free else torch.device("cpu")
    return torch.device("mps" if is_native and torch.backends.mps.is_available() else "cpu")


def local_devices(device: torch.device, n_workers: int) -> list[torch.device]:
    """Those of this machine. torchrun says how many of the workers are here."""
    n_here = int(os.environ.get("LOCAL_WORLD_SIZE", n_workers))
    n_here = n_workers if n_workers % n_here else n_here
    if device.type != "cuda":
        return [device] * n_here
    first = device.index or 0
    if first + n_here > torch.cuda.device_count():
        raise ValueError(
            f"n_workers={n_workers} needs a GPU for each worker, "
            f"but torch finds {torch.cuda.device_count()}."
        )
    return [torch.device("cuda", first + number) for number in range(n_here)]
