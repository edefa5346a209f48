"""How Python functions become CPU kernels, and when those kernels run."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numba
import torch
from numba.extending import register_jitable

from tabdet.internals import NO_REFERENCE_COUNTS, cache_on_disk

Function = TypeVar("Function", bound=Callable[..., Any])

# No fastmath, so every operation rounds once, as written.
_OPTIONS: Any = {"error_model": "numpy", "no_cfunc_wrapper": True} | NO_REFERENCE_COUNTS
_SOURCE_ROOT = Path(__file__).parents[2]


def use_kernels(device: torch.device) -> bool:
    """Whether to run numba kernels on this device, instead of the plain-torch reference."""
    choice = os.environ.get("TABDET_KERNELS") or "numba"
    if choice not in ("numba", "torch"):
        raise ValueError(f"TABDET_KERNELS must be 'numba' or 'torch', not {choice!r}.")
    return choice == "numba" and device.type == "cpu"


def formula(function: Function) -> Function:
    """For a function that runs as plain Python on tensors and floats, and is inlined in kernels."""
    return register_jitable(forceinline=True, **_OPTIONS)(function)


def routine(function: Function) -> Function:
    """A part of a kernel, compiled once and called only from other kernels."""
    return register_jitable(**_OPTIONS)(function)


def macro(function: Callable[..., Any]) -> Any:
    """Inlined by numba before typing, so that, unlike a `formula`, it can return an array view."""
    return numba.njit(inline="always")(function)


def intrinsic(definition: Callable[..., Any]) -> Any:
    """A function for kernels that is written in LLVM instructions."""
    return numba.extending.intrinsic(definition)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first call, run without the GIL, and keep the machine code on disk."""
    # numba names cache files after the function and watches that function's own file only.
    function.__qualname__ += "_" + _source_digest(function.__module__)[:10]
    dispatcher = numba.njit(function, nogil=True, **_OPTIONS)
    if function.__module__.startswith("tabdet."):  # Edits of other source would go unnoticed.
        cache_on_disk(dispatcher)
    return dispatcher


@cache
def _source_digest(module: str) -> str:
    """A hash of a module's source and of all tabdet modules that it imports, at any depth."""
    path = _SOURCE_ROOT.joinpath(*module.split(".")).with_suffix(".py")
    parts = [path.read_text(encoding="utf-8") if path.is_file() else ""]
    for origin, names in re.findall(r"^from (tabdet\S*) import (\([^)]*|.*)", parts[0], re.M):
        # Any of the names may be a module too. One that is not has no file, and so no source.
        modules = [f"{origin}.{name}" for name in re.findall(r"(\w+)(?: as \w+)?", names)]
        parts += map(_source_digest, [origin, *modules])
    return hashlib.sha256("".join(parts).encode()).hexdigest()
