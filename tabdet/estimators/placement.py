"""Which devices a fit runs on."""

from __future__ import annotations

import gc
import os
import re
import warnings
from contextlib import suppress
from typing import Any

import torch

from tabdet import settings
from tabdet.cuda import elementwise
from tabdet.exact.devices import check_device
from tabdet.settings import Rule
from tabdet.trees import cuda_self_test

# By subject: whether those kernels run on a device.
KERNELS = {"formulas": elementwise.runs_on, "trees": cuda_self_test.runs_on}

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


def can_start_again(callbacks: Any) -> bool:
    """After a GPU's failure, a user's own callback might recall that run and stop the next."""
    listed = callbacks if isinstance(callbacks, list | tuple) else [callbacks] * bool(callbacks)
    places = [type(each).__module__ for each in listed]
    return all(each.startswith("lightning.") and "lambda" not in each for each in places)


def best_gpu(is_native: bool) -> torch.device:
    """The CPU, if there is none that works and can give the same model."""
    if not is_present(device := torch.device("cuda", 0)):
        return torch.device("mps" if is_native and torch.backends.mps.is_available() else "cpu")
    try:
        check_device(device)
        if not all(runs_on(device) for runs_on in KERNELS.values()):
            raise RuntimeError("It would be slow without tabdet's CUDA kernels.")
        return device
    except Exception as error:  # such as a driver that is too old, or a card that is busy
        warn_of_failure(device, error)
        return torch.device("cpu")


def warn_of_failure(device: torch.device, error: Exception) -> None:
    cause = str(error).strip().partition("\n")[0]  # torch adds lines of advice on debugging.
    warnings.warn(f"The fit moves to the CPU, as {device} cannot run it: {cause}", stacklevel=1)


def release(device: torch.device) -> None:
    """The memory of a fit that has failed."""
    gc.collect()  # A trainer and its module refer to each other.
    with suppress(RuntimeError):
        torch.get_device_module(device).empty_cache()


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
