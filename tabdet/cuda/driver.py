"""Compiling CUDA C++ with NVRTC, and launching it on torch's stream."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch

Grid = tuple[int, int, int]
# (the kernel's name, grid, threads in a block, arguments as int64 words)
Launch = Callable[[str, Grid, int, np.ndarray], None]

# Without fused multiply-adds, every operation rounds once, as written.
_OPTIONS = (
    *(b"--fmad=false", b"--ftz=false", b"--prec-div=true", b"--std=c++17"),
    b"--device-as-default-execution-space",  # or CUDA 12 takes a generic lambda for host code
)


def compiled(source: str, capability: tuple[int, int], form: str = "CUBIN") -> bytes:
    """Machine code, or with the form "PTX" the assembly that it is made from."""
    from cuda.bindings import nvrtc

    options = [*_OPTIONS, b"--gpu-architecture=sm_%d%d" % capability]
    program = _checked(*nvrtc.nvrtcCreateProgram(source.encode(), b"tabdet.cu", 0, [], []))

    def fetch(what: str) -> bytes:
        text = bytes(_checked(*getattr(nvrtc, f"nvrtcGet{what}Size")(program)))
        _checked(*getattr(nvrtc, f"nvrtcGet{what}")(program, text))
        return text

    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        if status.value:
            raise RuntimeError(f"CUDA error: {status.name}: {fetch('ProgramLog')[:-1].decode()}")
        return fetch(form)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


@cache
def load(source: str, device: torch.device) -> Launch:
    """`device` has an index, as a tensor's does."""
    from cuda.bindings import driver

    code = compiled(source, torch.cuda.get_device_capability(device))
    context = _checked(
        *driver.cuDevicePrimaryCtxRetain(_checked(*driver.cuDeviceGet(device.index)))
    )

    def call(function: Callable[..., Any], *arguments: Any) -> Any:
        # torch's context need not be current in this thread.
        _checked(*driver.cuCtxPushCurrent(context))
        try:
            return _checked(*function(*arguments))
        finally:
            driver.cuCtxPopCurrent()

    module = call(driver.cuModuleLoadData, code)
    kernel = cache(lambda name: call(driver.cuModuleGetFunction, module, name.encode()))

    def launch(name: str, grid: Grid, n_threads: int, words: np.ndarray) -> None:
        addresses = np.arange(len(words), dtype=np.int64) * 8 + words.ctypes.data
        stream = driver.CUstream(torch.cuda.current_stream(device).cuda_stream)
        shape = *grid, n_threads, 1, 1
        call(driver.cuLaunchKernel, kernel(name), *shape, 0, stream, addresses.ctypes.data, 0)

    return launch


@cache
def n_processors(device: torch.device) -> int:
    return torch.cuda.get_device_properties(device).multi_processor_count


def _checked(status: Any, result: Any = None) -> Any:
    if status.name == "CUDA_ERROR_OUT_OF_MEMORY":
        raise torch.OutOfMemoryError("CUDA out of memory.")
    if status.value:
        raise RuntimeError(f"CUDA error: {status.name}")
    return result
