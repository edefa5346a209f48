"""Kernels must give the CPU's bits on a device before they are used there."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable
from functools import cache, wraps

import torch


def gate(subject: str) -> Callable[[Callable[[torch.device], bool]], Callable[..., bool]]:
    """Turns a test of kernels into a function that says whether to use them on a device."""

    def decorate(gives_same_bits: Callable[[torch.device], bool]) -> Callable[..., bool]:
        @wraps(gives_same_bits)
        def is_open(device: torch.device) -> bool:
            wanted = device.type == "cuda" and os.environ.get("TABDET_KERNELS") != "torch"
            return wanted and passes(gives_same_bits, subject, device)

        return is_open

    return decorate


@cache
def passes(test: Callable[[torch.device], bool], subject: str, device: torch.device) -> bool:
    """False if the kernels cannot run. A device on which they run but miscount is refused."""
    try:
        gives_same_bits = test(device)
    except torch.OutOfMemoryError:  # This may pass, and must not be remembered.
        raise
    except (ImportError, OSError, RuntimeError) as error:
        hint = " Install cuda-bindings." if isinstance(error, ImportError) else ""
        warnings.warn(
            f"The kernels for {subject} do not run on {device} ({error}).{hint} Plain torch gives "
            "the same model, more slowly.",
            stacklevel=1,
        )
        return False
    if not gives_same_bits:
        raise ValueError(
            f"{device} does not give the CPU's bits in the kernels for {subject}. Set "
            'TABDET_KERNELS=torch to do without them, or use device="cpu".'
        )
    return True
